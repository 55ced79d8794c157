"""Turns one query into SQL on Search's index, and runs it. `SearchIndex.find` calls this in a thread.

A document is one job or resource, and a property is a dotted name in it, such as HyperParameters.epochs. Each value is
a row of `search_values`, with the ids of its document and its property. The row's `ordinal` counts that property's
values in the document, and its `element` is the position in a list, if the property is in one. The index
`search_values_in_order` sorts the rows by property, value and document.

A query's condition is a tree. A `Filter` compares one property's values, an `ElementFilter` has filters that must hold
for the same element of a list, and a `Junction` joins conditions with AND or OR.

There are two quick ways to a page, and SQLite cannot tell which fits:

- If the index shows that few documents can match, as for one name or a small experiment, only those
  candidates are tested and sorted.
- Otherwise the documents are walked in the order that was asked for, and tested until the page is full.

In the SQL, a `+` before a column changes no value. It only keeps SQLite from using an index for that comparison.
"""

import json
import sqlite3
from typing import NamedTuple

from trainshed.model.experiments.search import (
    Comparison,
    Condition,
    ElementFilter,
    Filter,
    Junction,
    SearchQuery,
    Value,
)
from trainshed.store.query_parts import RowId

MAX_CANDIDATES = 2000  # A filter that more values pass than this is not used to pick candidates.
_SIGNS = {
    Comparison.LESS: "<",
    Comparison.LESS_OR_EQUAL: "<=",
    Comparison.GREATER: ">",
    Comparison.GREATER_OR_EQUAL: ">=",
}


class SortKey(NamedTuple):
    """A place in the order of a query."""

    value: Value | None  # None among the documents that lack the property, which come last.
    document: RowId


class Match(NamedTuple):
    """A job or a resource that a query found."""

    name: str
    key: SortKey


class Matcher:
    """Answers one query."""

    def __init__(self, connection: sqlite3.Connection, query: SearchQuery) -> None:
        self._connection = connection
        self._query = query
        self._parameters: dict[str, Value] = {}  # Of all the query's statements.

    def page(self, after: SortKey | None, limit: int) -> list[Match]:
        """Return up to `limit` matches: first those that have the property to sort by, and then the others."""
        candidates = self._candidates(self._query.condition)
        matches: list[Match] = []
        is_past_sort_values = after is not None and after.value is None
        if not is_past_sort_values:
            matches = self._with_sort_value(candidates, after, limit)
            after = None  # The others are then read from their start.
        if len(matches) < limit:
            matches += self._without_sort_value(candidates, after, limit - len(matches))
        return matches

    def _with_sort_value(self, candidates: set[int] | None, after: SortKey | None, limit: int) -> list[Match]:
        """Return the next matches that have the property to sort by. `candidates` is None if any document may match."""
        sort_id = self._property_ids(self._query.sort_by, with_children=False)
        if not sort_id:  # No document has the property.
            return []
        if candidates is None:
            source = "search_values AS sorted INDEXED BY search_values_in_order"
        else:
            # CROSS JOIN makes SQLite start from the candidates.
            source = (
                f"{self._table_of(candidates)} AS candidate"
                " CROSS JOIN search_values AS sorted ON sorted.document = candidate.value"
            )
        # A property may have several values in one document, which is sorted by the one with the ordinal 0.
        tests = [f"sorted.property = {sort_id}", "sorted.ordinal = 0"]
        if after is not None and after.value is not None:
            start = f"({self._bind(after.value)}, {self._bind(after.document)})"
            # With candidates, a `+` keeps SQLite from walking the order's index once for each of them.
            column = "sorted.value" if candidates is None else "+sorted.value"
            tests.append(f"({column}, sorted.document) {self._beyond} {start}")
        tests.append(self._test(self._query.condition, "sorted.document"))
        rows = self._run(
            "SELECT (SELECT name FROM search_documents WHERE id = sorted.document), sorted.value, sorted.document"
            f" FROM {source} WHERE {' AND '.join(tests)}"
            f" ORDER BY sorted.value {self._direction}, sorted.document {self._direction} LIMIT {limit}"
        )
        return [Match(name, SortKey(value, document)) for name, value, document in rows]

    def _without_sort_value(
        self, candidates: set[int] | None, after: SortKey | None, limit: int
    ) -> list[Match]:
        """Return the next matches that lack the property to sort by, in the order of their ids."""
        if candidates is None:
            tests = [f"kind = {self._bind(self._query.kind.value)}"]
        else:
            tests = [f"id IN (SELECT value FROM {self._table_of(candidates)})"]
        if after is not None:
            tests.append(f"id {self._beyond} {self._bind(after.document)}")
        lacks_value = Filter(self._query.sort_by, Comparison.EXISTS, negated=True)
        tests.append(self._test(Junction((lacks_value, self._query.condition)), "unsorted.id"))
        # A document that is newer than `SearchIndex.refresh` has no values yet, and would pass every negated filter.
        tests.append("EXISTS (SELECT 1 FROM search_values WHERE document = unsorted.id)")
        rows = self._run(
            f"SELECT name, id FROM search_documents AS unsorted WHERE {' AND '.join(tests)}"
            f" ORDER BY id {self._direction} LIMIT {limit}"
        )
        return [Match(name, SortKey(None, document)) for name, document in rows]

    def _candidates(self, condition: Condition) -> set[int] | None:
        """Return a small set of documents that includes every match, or None if the index cannot narrow them down."""
        if isinstance(condition, ElementFilter):
            return self._candidates(Junction(condition.filters))
        if isinstance(condition, Filter):
            return self._filter_candidates(condition)
        if condition.is_any:
            return self._candidates_of_any(condition)
        # All parts must hold, so any part's candidates will do. Take the fewest.
        found = map(self._candidates, condition.parts)
        return min((each for each in found if each is not None), key=len, default=None)

    def _candidates_of_any(self, condition: Junction) -> set[int] | None:
        """Return the candidates of an OR, which are those of all its parts together."""
        union: set[int] = set()
        for part in condition.parts:
            of_part = self._candidates(part)
            if of_part is None:
                return None
            union |= of_part
        return union

    def _filter_candidates(self, condition: Filter) -> set[int] | None:
        """Return the documents that pass a filter, or None if it is negated or too many pass."""
        if condition.negated:
            return None
        rows = self._run(
            "SELECT document FROM search_values INDEXED BY search_values_in_order"
            f" WHERE {self._value_test(condition, 'value')} LIMIT {MAX_CANDIDATES + 1}"
        ).fetchall()
        if len(rows) > MAX_CANDIDATES:
            return None
        return {document for (document,) in rows}

    def _test(self, condition: Condition, document: str) -> str:
        """Return SQL that is true if the condition holds. `document` is the column that has the document's id."""
        if isinstance(condition, Filter):
            return self._filter_test(condition, f"document = {document}")
        if isinstance(condition, ElementFilter):
            return self._element_test(condition, document)
        if not condition.parts:
            return "TRUE"
        word = " OR " if condition.is_any else " AND "
        return f"({word.join(self._test(part, document) for part in condition.parts)})"

    def _element_test(self, condition: ElementFilter, document: str) -> str:
        """Return SQL that is true if one element of the document's list passes all of the filters."""
        # `listed` is any value in the list, and stands for the element that it belongs to.
        list_properties = self._property_ids(condition.list_name, with_children=True)
        same_element = "document = listed.document AND element = listed.element"
        tests = " AND ".join(self._filter_test(each, same_element) for each in condition.filters)
        return (
            "EXISTS (SELECT 1 FROM search_values AS listed"
            f" WHERE listed.document = {document} AND listed.property IN ({list_properties}) AND {tests})"
        )

    def _filter_test(self, condition: Filter, scope: str) -> str:
        """Return SQL that is true if the filter holds for the values that the SQL in `scope` selects."""
        # The `+` makes SQLite look the values up by their document.
        exists = (
            f"EXISTS (SELECT 1 FROM search_values WHERE {scope} AND {self._value_test(condition, '+value')})"
        )
        return f"NOT {exists}" if condition.negated else exists

    def _value_test(self, condition: Filter, column: str) -> str:
        """Return SQL that is true for a row of search_values that passes the filter's comparison.

        `column` is `value` if SQLite may use an index for the comparison, and otherwise `+value`.
        """
        # No property has the id 0. With an empty list SQLite would refuse to use the index.
        ids = self._property_ids(condition.name, with_children=condition.with_children) or "0"
        test = f"property IN ({ids})"
        operands = ", ".join(map(self._bind, condition.operands))
        if condition.comparison is Comparison.EXISTS:
            return test
        if condition.comparison is Comparison.IS_ONE_OF:
            return f"{test} AND {column} IN ({operands})"
        # SQLite sorts all numbers before all texts, and the empty text before all others.
        if condition.comparison is Comparison.CONTAINS:
            is_text = f"{column} >= ''"
            return f"{test} AND {is_text} AND instr(value, {operands})"
        is_number = "+value < ''"
        return f"{test} AND {column} {_SIGNS[condition.comparison]} {operands} AND {is_number}"

    def _property_ids(self, name: str, *, with_children: bool) -> str:
        """Return the ids of a property and perhaps of those below it, as SQL such as `3, 7`. It may be empty."""
        kind = self._query.kind.value
        query = "SELECT id FROM search_properties WHERE kind = ?"
        rows = self._connection.execute(f"{query} AND name = ?", (kind, name)).fetchall()
        if with_children:
            # This finds the names that start with "NAME.", since the slash is the character after the dot.
            rows += self._connection.execute(
                f"{query} AND name > ? AND name < ?", (kind, f"{name}.", f"{name}/")
            )
        return ", ".join(str(number) for (number,) in rows)

    def _table_of(self, documents: set[int]) -> str:
        """Return SQL for a table that has these ids in its column `value`."""
        return f"json_each({self._bind(json.dumps(sorted(documents)))})"

    def _bind(self, value: Value) -> str:
        """Return a placeholder that stands for the value in this query's statements."""
        name = f"p{len(self._parameters)}"
        self._parameters[name] = value
        return f":{name}"

    def _run(self, sql: str) -> sqlite3.Cursor:
        return self._connection.execute(sql, self._parameters)

    @property
    def _direction(self) -> str:
        return "DESC" if self._query.descending else "ASC"

    @property
    def _beyond(self) -> str:
        """The sign that is true of what comes later in the order."""
        return "<" if self._query.descending else ">"
