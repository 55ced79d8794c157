"""Both of the index's ways to a page give what a plain look at every document gives."""

import asyncio
import operator
import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.model.experiments.search import (
    Comparison,
    ElementFilter,
    Filter,
    Junction,
    PropertyValue,
    SearchQuery,
)
from trainshed.model.resources import Kind
from trainshed.store.database import Database
from trainshed.store.search import matching
from trainshed.store.search.index import IndexEntry, SearchIndex

NUMBERS = [-1.0, 0.0, 2.5]
TEXTS = ["", "2.5", "ab", "b"]
LISTED = ["list.x", "list.y"]
NAMES = ["a", "b", *LISTED]
ORDERINGS = {
    Comparison.LESS: operator.lt,
    Comparison.LESS_OR_EQUAL: operator.le,
    Comparison.GREATER: operator.gt,
    Comparison.GREATER_OR_EQUAL: operator.ge,
}


def random_document(chance):
    places = [("a", 0), ("b", 0)] + [(name, element) for element in range(2) for name in LISTED]
    values = [PropertyValue(name, chance.choice(NUMBERS + TEXTS), element) for name, element in places]
    return [PropertyValue("always", 1), *(value for value in values if chance.random() < 0.7)]


def filters(names):
    def of(comparisons, operands):
        return st.builds(
            Filter,
            st.sampled_from(names),
            st.sampled_from(comparisons),
            operands,
            st.booleans(),
            st.just(False),
        )

    return st.one_of(
        of([Comparison.EXISTS], st.just(())),
        of([Comparison.IS_ONE_OF], st.tuples(st.sampled_from(NUMBERS), st.sampled_from(TEXTS))),
        of([Comparison.CONTAINS], st.tuples(st.sampled_from(["b", "2"]))),
        of(list(ORDERINGS), st.tuples(st.sampled_from(NUMBERS))),
    )


CONDITIONS = st.recursive(
    filters([*NAMES, "unknown"])
    | st.builds(ElementFilter, st.just("list"), st.tuples(filters(LISTED), filters(LISTED))),
    lambda inner: st.builds(Junction, st.lists(inner, min_size=1, max_size=3).map(tuple), st.booleans()),
    max_leaves=5,
)


def passes(asked, value):
    if asked.comparison is Comparison.EXISTS:
        return True
    if asked.comparison is Comparison.IS_ONE_OF:
        return value in asked.operands
    if asked.comparison is Comparison.CONTAINS:
        return isinstance(value, str) and asked.operands[0] in value
    return not isinstance(value, str) and ORDERINGS[asked.comparison](value, asked.operands[0])


def holds(condition, values):
    if isinstance(condition, Junction):
        combine = any if condition.is_any else all
        return combine(holds(part, values) for part in condition.parts)
    if isinstance(condition, ElementFilter):
        listed = [each for each in values if each.name in LISTED]
        elements = [[each for each in listed if each.element == one.element] for one in listed]
        return any(holds(Junction(condition.filters), element) for element in elements)
    found = any(passes(condition, each.value) for each in values if each.name == condition.name)
    return found != condition.negated


def expected_names(documents, query):
    with_value = []
    without = []
    for number, (name, values) in enumerate(documents.items()):
        if holds(query.condition, values):
            sort_values = [each.value for each in values if each.name == query.sort_by]
            if sort_values:
                with_value.append((isinstance(sort_values[0], str), sort_values[0], number, name))
            else:
                without.append((number, name))
    return [key[-1] for keys in (with_value, without) for key in sorted(keys, reverse=query.descending)]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    """An index of 30 documents that have each been written twice, and those documents."""
    path = tmp_path_factory.mktemp("index") / "state.db"
    chance = random.Random(1)
    with closing(Database(path)) as database:
        index = SearchIndex(database, path)
        for number in range(30):
            database.execute("INSERT INTO search_documents (kind, name) VALUES ('trial', ?)", (f"d{number}",))
        documents = {}
        for _ in range(2):
            documents.update({f"d{number}": random_document(chance) for number in range(30)})
            database.execute("UPDATE search_documents SET stale = 1")
            asyncio.run(index.refresh(Kind.TRIAL, lambda name: IndexEntry(documents[name], None)))
        yield index, documents


@settings(max_examples=100)
@given(CONDITIONS, st.sampled_from([*NAMES, "unknown"]), st.booleans(), st.sampled_from([0, 10, 1000]))
def test_the_pages_hold_the_matches_in_order(indexed, condition, sort_by, descending, max_candidates):
    index, documents = indexed
    query = SearchQuery(Kind.TRIAL, condition, sort_by, descending)

    async def all_pages():
        matches = []
        while page := await index.find(query, matches[-1].key if matches else None, 7):
            matches += page
        return [match.name for match in matches]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "MAX_CANDIDATES", max_candidates)
        assert asyncio.run(all_pages()) == expected_names(documents, query)
