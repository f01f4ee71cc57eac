"""LangChain's standard suite, and what that leaves out."""

import inspect

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

import alsh
from alsh.integrations.langchain import AlshVectorStore

# The suite leaves it to its user to say how its coroutines are run.
for _, coroutine in inspect.getmembers(VectorStoreIntegrationTests, inspect.iscoroutinefunction):
    pytest.mark.asyncio(coroutine)


class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        with alsh.Collection.open(tmp_path) as docs:
            yield AlshVectorStore(docs, self.get_embeddings())


class Compass(Embeddings):
    PLACES = {"east": [1, 0], "eastish": [0.96, 0.28], "north": [0, 1], "west": [-1, 0]}

    def embed_query(self, text):
        return self.PLACES[text]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.fixture(params=["cosine", "l2"])
def store(tmp_path, request):
    documents = [Document(text, metadata={"n": n}) for n, text in enumerate(Compass.PLACES)]
    made = AlshVectorStore.from_documents(
        documents, Compass(), folder=tmp_path, metric=request.param
    )
    made.collection.close()
    with alsh.Collection.open(tmp_path) as docs:
        yield AlshVectorStore(docs, Compass())


def test_retrievers(store):
    def retrieved(kind, **options):
        retriever = store.as_retriever(search_type=kind, search_kwargs=options)
        return [document.page_content for document in retriever.invoke("east")]

    assert retrieved("similarity", k=2, filter={"n": {"$gt": 0}}, recall=1.0) == [
        "eastish",
        "north",
    ]
    assert retrieved("similarity_score_threshold", score_threshold=0.95) == ["east", "eastish"]
    assert retrieved("similarity_score_threshold", score_threshold=0.97) == ["east"]
    assert retrieved("mmr", k=2, lambda_mult=0.1) == ["east", "west"]
    assert retrieved("mmr", filter={"n": 9}) == []


def test_the_indexing_api_keeps_it_in_step(store):
    store.delete(store.collection.ids)
    records = InMemoryRecordManager("test")
    for texts in ["east", "west"], ["west", "north"]:
        index(map(Document, texts), records, store, cleanup="full", key_encoder="sha256")
    assert [one.page_content for one in store.similarity_search("east")] == ["north", "west"]


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_relevance_keeps_the_order_of_any_scores(metric):
    with alsh.Collection.open(metric=metric) as docs:
        vectors = [[9, 1], [4, 1], [2, 1], [0.5, 1], [-0.2, 1], [-1, 1], [-9, 1]]
        docs.upsert(list("abcdefg"), vectors)
        scored = AlshVectorStore(docs, Compass()).similarity_search_with_relevance_scores("east", 7)
    relevances = [relevance for _, relevance in scored]
    assert relevances == sorted(set(relevances), reverse=True) and min(relevances) > 0
    assert max(relevances) <= 1


def test_it_works_as_the_tutorials_are_written(tmp_path):
    store = AlshVectorStore(Compass())
    assert len(store.add_texts("east")) == 1
    store.add_texts(["eastish", "north"], [None, {"n": 1}], ids=["1", "2"])
    found = store.similarity_search("east", fetch_k=9, score_threshold=0.5)
    assert [one.page_content for one in found] == ["east", "eastish"]
    store.delete(filter={"n": 1})
    assert [one.id for one in store.get_by_ids(["2", "1"])] == ["1"]
    stores = [
        AlshVectorStore.from_documents([Document(text, id=text)], Compass(), folder=tmp_path)
        for text in ("east", "west")
    ]
    with stores[0].collection, pytest.raises(ValueError, match="expected 'cosine'"):
        assert stores[1].collection.ids == ["east", "west"]
        AlshVectorStore.from_texts([], Compass(), folder=tmp_path, metric="l2")


@pytest.mark.parametrize(("text_key", "key"), [(None, "text"), ("body", "body")])
def test_a_text_that_was_stored_otherwise_is_the_page_content(text_key, key):
    with alsh.Collection.open(text_key=text_key) as docs:
        docs.upsert("a", [1, 0], metadata={key: "east", "n": 1})
        (store := AlshVectorStore(docs, Compass())).add_texts(["west"])
        found = [(one.page_content, one.metadata) for one in store.similarity_search("east")]
    assert found == [("east", {"n": 1}), ("west", {})]


def test_mistakes_change_nothing(store):
    for call, message in [
        (lambda: store.add_texts(["east"], [{"page_content": "x"}]), "kept for the text"),
        (lambda: store.add_texts(["not embedded"], [{"x": object()}]), "is of type object"),
        (lambda: store.add_texts(["not embedded"] * 2, ids=["a", "a"]), "repeats 'a'"),
        (lambda: store.add_texts(["east"], ids=["a", "b"]), "ids has 2 entries; expected 1"),
        (lambda: store.similarity_search("east", where={"n": 1}), "argument 'where'"),
        (lambda: store.delete(), "ids is None"),
        (lambda: AlshVectorStore("folder", Compass()), "Collection.open"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert len(store.collection) == 4
