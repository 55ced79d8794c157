def fit_line(count):
    points = [(x, 3 * x) for x in range(count)]
    return sum(x * y for x, y in points) / sum(x * x for x, _ in points)
