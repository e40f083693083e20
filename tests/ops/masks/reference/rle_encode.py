import itertools


def spelled(runs):
    text = ""
    for place, run in enumerate(runs):
        number = run - runs[place - 2] if place > 2 else run
        groups = next(n for n in itertools.count(1) if -(32**n) <= 2 * number < 32**n)
        digits = [number // 32**at % 32 for at in range(groups)]
        text += "".join(chr(80 + digit) for digit in digits[:-1]) + chr(48 + digits[-1])
    return text


def rle_encode(masks):
    records = []
    for mask in masks != 0:
        pixels = [False, *mask.T.ravel().tolist()]
        runs = [len(list(run)) for _, run in itertools.groupby(pixels)]
        runs[0] -= 1
        records.append({"size": list(mask.shape), "counts": spelled(runs)})
    return records
