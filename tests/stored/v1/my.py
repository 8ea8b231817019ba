def letters(completions):
    return [len(set(text)) for text in completions]


async def later(completions):
    return letters(completions)
