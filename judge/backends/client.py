"""Calls to one API model. This is the only retry loop: the SDK's own is off.

Only an error in the call itself uses up its attempts. A server that is busy or down is waited for, and
after --judge-patience the whole job stops, so neither can change a score.
"""

import math
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from judge.backends.endpoints import Response, connect
from judge.backends.faults import Busy, Filtered, Misread, Rejected, Unanswered, meaning_of
from judge.backends.pacing import Pacer, Turn
from judge.backends.prefixes import Prefix, singly
from judge.backends.replies import Reply, error_in, input_was_cut, reply_of
from judge.backends.waiting import GRACE, POLL
from judge.spend.account import Account
from judge.spend.costs import SHORT_REPLY, Chat, Usage, chat_tokens
from judge.types import GradingFailed, JudgeError, Outage

T = TypeVar("T")

FIRST_WAIT = 1.0
LONGEST_WAIT = 15.0
"""Seconds between two tries, unless the server asks for more."""


@dataclass(frozen=True)
class Call(Generic[T]):
    chat: Chat
    options: dict[str, Any]
    """The rest of the request's body."""
    read: Callable[[Reply], T]
    """Raises Misread if asking again may help, and GradingFailed if not."""
    purpose: str
    likely_tokens: int
    """Expected output tokens. A timed-out call may still be billed, so the ledger counts at least these."""
    verdicts: int = 0
    prefix: Prefix | None = None
    stricter: dict[str, Any] = field(default_factory=dict)
    """Options for the tries after a Misread."""


PROBE = Call(
    [{"role": "user", "content": "Reply with OK."}],
    {"max_completion_tokens": SHORT_REPLY},
    lambda reply: None,
    "probe",
    SHORT_REPLY,
)
"""Shows whether the server answers at all, and as which model."""


class Client:
    def __init__(self, name: str, account: Account, pacer: Pacer, *, dry: bool = False) -> None:
        self.name, self.account, self.pacer, self.config, self.dry = name, account, pacer, account.config, dry
        self.model = name.partition(":")[2]
        self.endpoint, self.waits = connect(name, self.config.judge_timeout, dry=dry), pacer.waits
        account.addresses[name] = self.endpoint.address
        self._served_at = self._up_at = self._down_at = -math.inf
        """When work was last answered; when the last answered call was sent; when a probe last failed."""
        self._worked: Call[Any] | None = None
        """The last real call that was answered."""
        self._unanswered: dict[int, float] = {}
        """For each thread whose call is being tried again, since when."""
        self._wrote: dict[str, int] = {}
        """For each purpose, the output tokens of the last reply. They show how long the model reasons."""
        self._probing, self._unpriced = threading.Lock(), threading.Lock()

    def ask(self, call: Call[T]) -> T:
        try:
            return self._ask(call)
        except JudgeError as fault:
            self.waits.stop(fault)
            raise
        finally:
            self._unanswered.pop(threading.get_ident(), None)

    def offer(self, call: Call[None]) -> None:
        """One try at a call that nothing depends on."""
        with suppress(GradingFailed):
            self._try(call)

    def _ask(self, call: Call[T]) -> T:
        attempt, began, prefix = 1, time.monotonic(), call.prefix
        at_work = call.purpose not in ("trial", "probe")
        while True:
            pause = 0.0
            try:
                with singly(prefix.lead, prefix.cold) if prefix else nullcontext():
                    return self._try(call)
            except Busy as fault:  # The pacer holds back the next try.
                self._endure(fault)
                continue
            except Unanswered as fault:
                # A trial is not waited for, because the address may be wrong.
                if at_work and self._was_down(began, last_try=attempt == self.config.judge_attempts):
                    attempt, began = 1, time.monotonic()
                    continue
                why, pause = str(fault), self._pause(fault, attempt)
            except Rejected as fault:
                if at_work:
                    self._wait_until_up(fault)
                raise
            except Misread as fault:
                why, call = str(fault), replace(call, options=call.options | call.stricter)
            if attempt == self.config.judge_attempts:
                raise GradingFailed(f"{why} (tried {attempt} times)")
            self.waits.sleep(pause)
            attempt += 1

    def _was_down(self, began: float, *, last_try: bool) -> bool:
        """Whether a call's failure was the server's. Returns once the server is up.

        A server may answer the tiny probe and no real work. So a call is given up only if other work has
        been answered since it failed: if need be, the last call that worked is sent again.
        """
        since = max(began, self._unanswered.setdefault(threading.get_ident(), time.monotonic()))
        self._wait_until_up()
        if last_try and self._worked and self._down_at < began:
            again = replace(self._worked, read=PROBE.read, purpose="probe", verdicts=0, prefix=None)
            self._probe(again, lambda: self._served_at > since)
        return self._down_at > began

    def _wait_until_up(self, rejected: Rejected | None = None) -> None:
        """Wait until the server answers a call sent from here on.

        If it rejects the probe just as it `rejected` a call, the problem is the account and not the call.
        """
        now = time.monotonic()
        self._unanswered.setdefault(threading.get_ident(), now)
        self._probe(PROBE, lambda: self._up_at >= now, rejected)

    def _probe(self, probe: Call[None], up: Callable[[], bool], rejected: Rejected | None = None) -> None:
        tries = 0
        with self._probing:
            while not up():
                try:
                    self._try(probe)
                except Unanswered as fault:
                    self._down_at, tries = time.monotonic(), tries + 1
                    self._endure(fault)
                    self.waits.sleep(self._pause(fault, tries))
                except GradingFailed as fault:
                    if rejected and rejected.like(fault):
                        raise JudgeError(
                            f"{self.endpoint} rejects every call ({fault}). Resume when that is fixed: "
                            "what was paid for is kept."
                        ) from None
                    break  # Any other error about the probe shows that the server is up.

    def _endure(self, fault: Unanswered) -> None:
        """Raise Outage if the time without an answer, plus any wait that is asked for, is too long."""
        now, patience, asked = time.monotonic(), self.config.judge_patience, fault.wait or 0
        self._unanswered.setdefault(threading.get_ident(), now)
        waited = now - max(min(self._unanswered.copy().values()), self._served_at)
        if waited + asked > patience:
            more = f", and asks to wait {asked:.0f} s more" if asked >= 1 else ""
            outage = Outage(
                f"{self.endpoint} has answered no call for {waited:.0f} s ({fault}){more}. Resume when it is "
                f"back: what was paid for is kept. --judge-patience {patience:g} sets the seconds to wait."
            )
            self.waits.stop(outage)  # Before another thread takes over the probing.
            raise outage
        left = f"It has {patience - waited:.0f} s more to come back"
        self.waits.note(f"{self.name}, which answers no call ({fault}). {left}", waited + asked)

    def _pause(self, fault: Unanswered, tries: int) -> float:
        backoff = min(FIRST_WAIT * 2.0 ** min(tries - 1, 30), LONGEST_WAIT) * random.uniform(1, 1.5)
        return min(max(fault.wait or 0, backoff), self.config.judge_patience)

    def _try(self, call: Call[T]) -> T:
        if self.dry:
            raise JudgeError("a dry run makes no calls.")
        # Providers count a reply's whole limit against the rate limit, used or not.
        tokens = chat_tokens(call.chat) + call.options.get("max_completion_tokens", call.likely_tokens)
        self.account.allow(self.name)  # Check the cap before waiting in a long queue, as well as after.
        with (
            singly(self._unpriced, lambda: not self.account.prices(self.name)),  # A reply names the model.
            self.pacer.turn(self.name, tokens, call.purpose) as turn,
        ):
            self.account.allow(self.name)
            self.account.count("calls", 1)
            try:
                return self._exchange(call, turn)
            except Busy as fault:
                self.pacer.hold(turn, fault.wait or 0, FIRST_WAIT / 8, f"it is busy ({fault})")
                raise
            except Filtered:
                self.account.count("filtered", 1)
                raise

    def _exchange(self, call: Call[T], turn: Turn) -> T:
        tier = self.account.tier(self.name)
        request = {"model": self.model, "messages": list(call.chat), **call.options}
        request |= {} if tier == "default" else {"service_tier": tier}
        # The usage to record if the server may have received the call but no completion comes.
        likely = max(call.likely_tokens, self._wrote.get(call.purpose, 0))
        usage: Usage | None = Usage(chat_tokens(call.chat), likely, estimated=True, tier=tier)
        reply, used = None, False
        try:
            status, body, headers = self._post(request)
            self.pacer.learn(turn, headers)
            reply = reply_of(body, call.chat) if status == 200 else None
            if status != 200 or error_in(body):
                usage = reply.usage if reply and not reply.usage.estimated else None
                raise meaning_of(status, error_in(body) or body, headers, self.endpoint)
            if not reply:
                raise Unanswered("the server's reply is not a chat completion")
            usage, self._wrote[call.purpose] = reply.usage, reply.usage.output
            self._answered(call, turn)
            if reply.filtered:
                raise Filtered
            if input_was_cut(usage, call.chat):
                raise GradingFailed(
                    f"the server cut the input: it read {usage.input:,} tokens of about "
                    f"{chat_tokens(call.chat):,}. Raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH)"
                )
            result, used = call.read(reply), True
            return result
        except ConnectionError:
            usage = None
            raise Unanswered("the server cannot be reached") from None
        except TimeoutError:
            self.pacer.timed_out()
            raise Unanswered(f"no reply within --judge-timeout {self.config.judge_timeout:g} s") from None
        finally:
            if usage:
                served, charged = (reply.model, reply.charged) if reply else (None, None)
                self.account.pay(self.name, served, call.purpose, usage, call.verdicts, used, charged)

    def _answered(self, call: Call[T], turn: Turn) -> None:
        self.pacer.answered(turn)
        self._up_at = max(self._up_at, turn.sent)
        if call is not PROBE:
            self._served_at = time.monotonic()
        if call.purpose not in ("probe", "warm-up"):
            self._worked = call
        if call.prefix:
            call.prefix.read_at = time.monotonic()

    def _post(self, request: dict[str, Any]) -> Response:
        """Post from a daemon thread that can be abandoned, since a socket read cannot be interrupted."""
        deadline, response = time.monotonic() + self.config.judge_timeout, Future[Response]()

        def post() -> None:
            try:
                response.set_result(self.endpoint.post(request, deadline))
            except Exception as error:
                response.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        while not wait([response], POLL).done and time.monotonic() < deadline:
            try:
                self.waits.check()
            except (KeyboardInterrupt, Outage):
                if not wait([response], GRACE).done:
                    raise
            except JudgeError:
                pass  # Such as the cap. This call is paid for, so its verdicts are worth having.
        return response.result(0)
