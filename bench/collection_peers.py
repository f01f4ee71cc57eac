"""A `Collection` and its peers behind one interface, for bench/collection.py.

Each is filled with batches, opened, and then searched with each of its `efforts`. A search returns
the ids and all the metadata of the best ten. Vectors have length 1, so peers may skip the cosine.
"""

import itertools
import sqlite3

import numpy as np

import alsh

K = 10
FILTERED = ("user", "team", "score", "created")  # the keys that peers are given an index of
_SIGNS = {"$gte": ">=", "$lt": "<"}


def as_sql(where):
    def test(key, wanted):
        ((word, operand),) = wanted.items() if isinstance(wanted, dict) else [("=", wanted)]
        if word == "$in":
            return f"{key} IN ({', '.join(map(repr, operand))})"
        return f"{key} {_SIGNS.get(word, word)} {operand!r}"

    return " AND ".join(itertools.starmap(test, where.items()))


class Alsh:
    efforts = (0.9, 0.95, 0.97, 0.99, 0.997, 1.0)

    def fill(self, folder, batches):
        with alsh.Collection.open(folder) as docs:
            for ids, vectors, metadata in batches:
                docs.upsert(ids, vectors, metadata=metadata)

    def open(self, folder):
        self.docs = alsh.Collection.open(folder)

    def search(self, query, where, effort):
        hits = self.docs.search(query, K, where=where, recall=effort)
        return hits.ids, hits.metadata


class LanceDB:
    """With an index of one `kind`, and scalar indexes. An effort is probes and a refine factor."""

    def __init__(self, kind):
        self.kind, probes = kind, (2, 4, 8, 16, 32, 64, 128, 256, 1024)
        self.efforts = [(n, None if kind == "IvfFlat" else 2) for n in probes]
        if kind == "IvfHnswSq":  # which has few partitions, and whose effort is the beam's width
            self.efforts = [(20, 2, ef) for ef in (20, 40, 80, 160, 320, 1280)]

    def fill(self, folder, batches):
        import lancedb
        import pyarrow as pa

        def tables():
            for ids, vectors, metadata in batches:
                column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
                table = pa.Table.from_pylist(metadata).append_column("id", pa.array(ids))
                yield from table.append_column("vector", column).to_batches()

        parts = tables()
        first = next(parts)
        rows = itertools.chain([first], parts)
        table = lancedb.connect(folder).create_table("docs", rows, schema=first.schema)
        options = {} if "Hnsw" in self.kind else {"num_partitions": round(len(table) ** 0.5)}
        config = getattr(lancedb.index, self.kind)(distance_type="dot", **options)
        table.create_index("vector", config=config)
        for key in FILTERED:
            scalar = lancedb.index.Bitmap if key in ("user", "team") else lancedb.index.BTree
            table.create_index(key, config=scalar())

    def open(self, folder):
        import lancedb

        self.table = lancedb.connect(folder).open_table("docs")
        self.columns = [
            *(name for name in self.table.schema.names if name != "vector"),
            "_distance",
        ]

    def search(self, query, where, effort):
        probes, refine, *ef = effort
        search = self.table.search(query).distance_type("dot").limit(K).nprobes(probes)
        search = search.refine_factor(refine) if refine else search
        search = search.ef(*ef) if ef else search
        search = search.where(as_sql(where), prefilter=True) if where else search
        rows = search.select(self.columns).to_list()
        return [row["id"] for row in rows], rows


class Chroma:
    """An effort is the beam's width, which it takes up when it is opened again."""

    efforts = (20, 40, 80, 160, 320)

    def fill(self, folder, batches):
        import chromadb

        client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
        docs = client.create_collection(
            "docs", configuration={"hnsw": {"space": "ip"}}, embedding_function=None
        )
        step = client.get_max_batch_size()
        for ids, vectors, metadata in batches:
            for start in range(0, len(ids), step):
                some = slice(start, start + step)
                docs.add(ids[some], vectors[some], metadata[some])
        client.close()

    def open(self, folder):
        import chromadb

        self.folder, settings = folder, chromadb.Settings(anonymized_telemetry=False)
        self.client = chromadb.PersistentClient(folder, settings)
        self.docs, self.effort = self.client.get_collection("docs"), None

    def search(self, query, where, effort):
        if effort != self.effort:
            self.docs.modify(configuration={"hnsw": {"ef_search": effort}})
            self.client.close()
            self.open(self.folder)
            self.effort = effort
        if where and len(where) > 1:
            where = {"$and": [{key: wanted} for key, wanted in where.items()]}
        found = self.docs.query(query, n_results=K, where=where, include=["metadatas", "distances"])
        return found["ids"][0], found["metadatas"][0]


class SqliteVec:
    """It builds no index, and searches exactly."""

    efforts = (None,)

    def fill(self, folder, batches):
        folder.mkdir()
        self.open(folder)
        for ids, vectors, metadata in batches:
            kinds = {str: "text", int: "integer", float: "float", bool: "boolean"}
            columns = ", ".join(f"{key} {kinds[type(one)]}" for key, one in metadata[0].items())
            self.sqlite.execute(
                f"CREATE VIRTUAL TABLE IF NOT EXISTS docs USING vec0("
                f"vector float[{vectors.shape[1]}], +name text, {columns})"
            )
            names = ", ".join(["vector", "name", *metadata[0]])
            sql = f"INSERT INTO docs ({names}) VALUES ({','.join('?' * (2 + len(metadata[0])))})"
            rows = zip(vectors, ids, metadata, strict=True)
            with self.sqlite:
                self.sqlite.executemany(sql, ((v.tobytes(), id, *m.values()) for v, id, m in rows))
        self.sqlite.close()

    def open(self, folder):
        try:
            import pysqlite3 as driver  # which can load an extension where Python's own cannot
        except ImportError:
            driver = sqlite3
        import sqlite_vec

        self.sqlite = driver.connect(str(folder / "docs.sqlite"))
        self.sqlite.enable_load_extension(True)
        sqlite_vec.load(self.sqlite)
        self.sqlite.execute("PRAGMA mmap_size = 2000000000")
        names = [row[1] for row in self.sqlite.execute("PRAGMA table_info(docs)")]
        self.columns = ", ".join(["name", *(n for n in names if n not in ("vector", "name"))])

    def search(self, query, where, effort):
        test = f"AND {as_sql(where)}" if where else ""
        sql = f"SELECT {self.columns}, distance FROM docs WHERE vector MATCH ? AND k = {K} {test}"
        rows = self.sqlite.execute(sql, [np.asarray(query).tobytes()]).fetchall()
        return [row[0] for row in rows], rows


ENGINES = {
    "alsh": Alsh,
    **{
        f"lancedb-{kind}": lambda kind=kind: LanceDB(kind)
        for kind in ("IvfFlat", "IvfSq", "IvfHnswSq")
    },
    "chroma": Chroma,
    "sqlite-vec": SqliteVec,
}
