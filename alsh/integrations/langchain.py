"""A LangChain `VectorStore` on a `Collection`. It needs the `langchain` extra."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np

from alsh.collection.collection import Collection
from alsh.collection.inputs import is_name
from alsh.support.atomic import FilePath
from alsh.support.checks import optional

optional("langchain_core", "langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402

__all__ = ["AlshVectorStore"]

_TEXT = "page_content"  # the key under which a document's text joins its metadata


class AlshVectorStore(VectorStore):
    """Documents in `collection`, which its owner closes.

    Searches take a `where` as `filter`, and a `recall`. Scores are the collection's own.
    """

    def __init__(self, collection: Collection, embedding: Embeddings) -> None:
        if not isinstance(collection, Collection):
            raise TypeError(f"collection is {collection!r:.60}; expected alsh.Collection.open(...)")
        self.collection, self._embedding = collection, embedding

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        folder: FilePath,
        ids: Sequence[str | None] | None = None,
        metric: str | None = None,
    ) -> Self:
        """Open the collection in `folder`, and add the texts. End with `collection.close()`."""
        with ExitStack() as on_failure:
            store = cls(on_failure.enter_context(Collection.open(folder, metric=metric)), embedding)
            store.add_texts(texts, metadatas, ids=ids)
            on_failure.pop_all()
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **hints: Any,
    ) -> list[str]:
        """Store texts, in place of any with these ids. One without an id gets a UUID.

        `hints`, such as the `batch_size` of LangChain's `index`, are ignored: this is one write.
        """
        texts = list(texts)
        metadatas = metadatas or [{}] * len(texts)
        ids = [None] * len(texts) if ids is None else ids
        for name, given in ("metadatas", metadatas), ("ids", ids):
            if len(given) != len(texts):
                raise ValueError(
                    f"{name} has {len(given)} entries; expected {len(texts)}, as texts"
                )
        if any(_TEXT in one for one in metadatas):
            raise ValueError(f"metadatas has the key {_TEXT!r}, which is kept for the text itself")
        names = [str(uuid.uuid4()) if id is None else id for id in ids]
        if texts:
            metadata = [{**one, _TEXT: text} for one, text in zip(metadatas, texts, strict=True)]
            self.collection.upsert(names, self._embedding.embed_documents(texts), metadata=metadata)
        return names

    def delete(self, ids: list[str] | None = None) -> bool:  # type: ignore[override]
        """Delete documents. `ids` must be given: pass `collection.ids` to delete them all."""
        self.collection.delete(ids)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Those of the documents that are there."""
        documents = []
        for id in filter(is_name, ids):
            with suppress(KeyError):
                documents.append(_document(id, self.collection.get(id).metadata))
        return documents

    def _scored(
        self, vector: list[float], k: int, *, filter: Any = None, recall: float = 0.95
    ) -> list[tuple[Document, float]]:
        hits = self.collection.search(vector, k, where=filter, recall=recall)
        return list(zip(map(_document, hits.ids, hits.metadata), hits.scores.tolist(), strict=True))

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        return self._scored(self._embedding.embed_query(query), k, **options)

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        return [document for document, _ in self._scored(embedding, k, **options)]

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
        documents, vectors = [], []
        for document in self.similarity_search_by_vector(embedding, fetch_k, **options):
            with suppress(KeyError):  # deleted since the search
                vectors.append(self.collection.get(document.id).vectors.tolist())
                documents.append(document)
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        return [documents[row] for row in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """The cosine, if the metric is that or the vectors have length 1, held between 0 and 1."""
        l2 = self.collection.metric == "l2"
        return lambda score: min(max(1 - score / 2 if l2 else score, 0.0), 1.0)


def _document(id: str, metadata: dict[str, Any]) -> Document:
    text = metadata.pop(_TEXT, "")
    return Document(text, id=id, metadata=metadata)
