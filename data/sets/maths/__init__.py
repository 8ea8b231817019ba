"""The maths sets, and the spoiled solutions that give a rubric writer answers to rank."""
