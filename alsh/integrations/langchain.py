"""A LangChain `VectorStore` on a `Collection`. It needs the `langchain` extra."""

import os
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from alsh.collection.collection import Collection
from alsh.collection.inputs import as_distinct_names, as_json, is_name
from alsh.support.atomic import FilePath
from alsh.support.checks import as_metric, optional

optional("langchain_core", "langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402

__all__ = ["AlshVectorStore"]

Scored = list[tuple[Document, float]]

_TEXT = "page_content"  # the key of a document's text, unless the collection has a `text_key`
_EDGE = 0.01  # of the range of relevance, into which all scores beyond it are squeezed

_opened: "weakref.WeakValueDictionary[str, Collection]" = weakref.WeakValueDictionary()


class AlshVectorStore(VectorStore):
    """Documents in `collection`, which its owner closes. By default that is a new one in memory.

    Searches take a `where` as `filter`, a `score_threshold` of relevance, and a `recall`. Scores
    are the collection's own.
    """

    def __init__(
        self, collection: Collection | None = None, embedding: Embeddings | None = None
    ) -> None:
        if embedding is None and isinstance(collection, Embeddings):  # as other stores are made
            collection, embedding = None, collection
        if not isinstance(collection, Collection | None):
            raise TypeError(f"collection is {collection!r:.60}; expected alsh.Collection.open(...)")
        if embedding is None:
            raise TypeError("embedding is None; expected LangChain's Embeddings")
        self.collection = Collection.open() if collection is None else collection
        self._embedding = embedding

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: Sequence[Mapping[str, Any] | None] | None = None,
        *,
        folder: FilePath | None = None,
        ids: Sequence[str | None] | None = None,
        metric: str | None = None,
    ) -> Self:
        """Add the texts to the collection in `folder`, or to a new one in memory.

        Stores that are made so share a folder's collection, until one calls `collection.close()`.
        """
        with ExitStack() as on_failure:
            path = None if folder is None else os.path.realpath(folder)
            try:
                collection = on_failure.enter_context(Collection.open(folder, metric=metric))
            except BlockingIOError:
                if (shared := _opened.get(path or "")) is None or shared._connections.read_only:
                    raise
                if metric is not None and as_metric(metric) != shared.metric:
                    raise ValueError(
                        f"metric is {metric!r}; expected {shared.metric!r}, as {path} has"
                    ) from None
                collection = shared
            store = cls(collection, embedding)
            store.add_texts(texts, metadatas, ids=ids)
            if path is not None:
                _opened[path] = collection
            on_failure.pop_all()
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: Sequence[Mapping[str, Any] | None] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **hints: Any,
    ) -> list[str]:
        """Store texts, in place of any with these ids. One without an id gets a UUID.

        `hints`, such as the `batch_size` of LangChain's `index`, are ignored: this is one write.
        """
        texts, key = _listed(texts), self.collection.text_key or _TEXT
        metadatas = _listed(metadatas or [None] * len(texts))
        ids = [None] * len(texts) if ids is None else _listed(ids)
        for name, given in ("metadatas", metadatas), ("ids", ids):
            if len(given) != len(texts):
                raise ValueError(
                    f"{name} has {len(given)} entries; expected {len(texts)}, as texts"
                )
        # Embedding may be slow, or cost money, so whatever can be refused is refused before it.
        names = as_distinct_names([str(uuid.uuid4()) if id is None else id for id in ids])
        metadata = [
            _with_text(one, key, text, row)
            for row, (one, text) in enumerate(zip(metadatas, texts, strict=True))
        ]
        self.collection.upsert([], [])  # which a closed or read-only one refuses
        if texts:
            self.collection.upsert(names, self._embedding.embed_documents(texts), metadata=metadata)
        return names

    def delete(  # type: ignore[override]
        self, ids: list[str] | None = None, *, filter: Any = None, where: Any = None
    ) -> bool:
        """Delete the documents that have one of the `ids` and meet `filter`, also called `where`.

        One must be given: pass `collection.ids` to delete them all.
        """
        if filter is not None and where is not None:
            raise TypeError("filter and where are the same thing; expected only one")
        self.collection.delete(ids, where=where if filter is None else filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Those of the documents that are there."""
        names = list(filter(is_name, _listed(ids)))
        items = self.collection.get(names, where={})
        found = dict(zip(items.ids, self._documents(items.ids, items.metadata), strict=True))
        return [found[name] for name in names if name in found]

    def _documents(self, ids: list[str], metadata: list[dict[str, Any]]) -> list[Document]:
        """The command line keeps a text under the name of its column."""
        keys, documents = (_TEXT, self.collection.text_key or "text"), []
        for id, one in zip(ids, metadata, strict=True):
            key = next((key for key in keys if isinstance(one.get(key), str)), None)
            documents.append(Document("" if key is None else one.pop(key), id=id, metadata=one))
        return documents

    def similarity_search_with_score_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        *,
        filter: Any = None,
        score_threshold: float | None = None,
        fetch_k: int | None = None,
        recall: float = 0.95,
    ) -> Scored:
        """`fetch_k` is not needed, as the filter applies during the search and not after it."""
        hits = self.collection.search(embedding, k, where=filter, recall=recall)
        scored = zip(self._documents(hits.ids, hits.metadata), hits.scores.tolist(), strict=True)
        if score_threshold is None:
            return list(scored)
        relevance = self._select_relevance_score_fn()
        return [one for one in scored if relevance(one[1]) >= score_threshold]

    def similarity_search_with_score(self, query: str, k: int = 4, **options: Any) -> Scored:
        vector = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, k, **options)

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        scored = self.similarity_search_with_score_by_vector(embedding, k, **options)
        return [document for document, _ in scored]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, **options
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        documents = self.similarity_search_by_vector(embedding, max(fetch_k, k), **options)
        items = self.collection.get([document.id for document in documents], where={})
        vectors = dict(zip(items.ids, items.vectors.tolist(), strict=True))
        documents = [one for one in documents if one.id in vectors]  # and not deleted since
        rows = [vectors[one.id] for one in documents]
        chosen = maximal_marginal_relevance(np.array(embedding), rows, lambda_mult, k)
        return [documents[row] for row in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """The cosine, if the metric is that or the vectors have length 1.

        Near 0, and for "ip" near 1, it bends so as to stay between the two and keep every order.
        """
        metric = self.collection.metric

        def relevance(score: float) -> float:
            cosine = 1 - score / 2 if metric == "l2" else score
            if cosine < _EDGE:
                return _EDGE**2 / (2 * _EDGE - cosine)
            if cosine > 1 - _EDGE and metric == "ip":
                return 1 - _EDGE**2 / (cosine - 1 + 2 * _EDGE)
            return min(cosine, 1.0)

        return relevance


def _listed(given: Any) -> list[Any]:
    """A bare string or dict is one entry."""
    return [given] if isinstance(given, str | Mapping) else list(given)


def _with_text(metadata: object, key: str, text: object, row: int) -> dict[str, Any]:
    if not isinstance(text, str):
        raise TypeError(f"texts has {text!r:.60} in row {row}; expected strings")
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadatas[{row}] is {metadata!r:.60}; expected a dict")
    for kept in {key, _TEXT}.intersection(metadata or ()):
        raise ValueError(f"metadatas has the key {kept!r}, which is kept for the text itself")
    as_json(whole := {**(metadata or {}), key: text}, f"metadatas[{row}]")
    return whole
