"""Offers the request, then half of it, and so on, as often as example.com/halvings allows."""

from kuota.sizing import Answer, InvalidError, Question, shapes_by_gpus


def size(question: Question) -> Answer:
    text = question.annotations.get("example.com/halvings", "1")
    if text not in "012345678" or len(text) != 1:
        raise InvalidError('example.com/halvings must be a number up to 8, such as "2"')
    possible = shapes_by_gpus(question)
    totals = [question.gpus // 2**times for times in range(int(text) + 1)]
    return Answer([possible[total] for total in totals if total in possible])
