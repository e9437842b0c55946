"""How long messages wait in the broker, or between it and us, by how long the answers to our questions take."""

import math

ASK_EVERY_S = 0.3
USUAL_S = 0.55  # between an answer and the next question, with the longest window


class BrokerDelay:
    """Of one connection, which began at `now_s`."""

    def __init__(self, now_s: float) -> None:
        self.answered_s = now_s
        self._asked_s = math.inf  # while there has been no answer
        self._round_trip_s = 0.0

    def wants_question(self, now_s: float) -> bool:
        """If it does, that counts as asked."""
        is_due = math.isinf(self._asked_s) and now_s - self.answered_s >= ASK_EVERY_S
        if is_due:
            self._asked_s = now_s
        return is_due

    def note_answer(self, now_s: float) -> None:
        self._round_trip_s = max(now_s - self._asked_s, 0.0)
        self.answered_s = now_s
        self._asked_s = math.inf

    def unanswered_s(self, now_s: float) -> float:
        """For how long the last question has waited; negative if none does."""
        return now_s - self._asked_s

    def at(self, time_s: float) -> float:
        """The delay of a message that arrives then.

        A slow answer counts until the next one, since a broker that was frozen may answer first and catch up later.
        """
        unasked_s = time_s - self.answered_s - USUAL_S  # while this process was held up
        return max(self._round_trip_s, self.unanswered_s(time_s), unasked_s)
