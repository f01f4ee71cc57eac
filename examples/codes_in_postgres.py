"""Inner-product search with `Hasher` codes in PostgreSQL. Needs: pip install "psycopg[binary]"

The server needs pgvector 0.7 or later. Everything is rolled back at the end. For a server to try it
on (not as root):

    micromamba create -p ./pg -c conda-forge postgresql pgvector
    pg/bin/initdb -D pg/data -U postgres
    pg/bin/pg_ctl -D pg/data -o "-h 127.0.0.1 -p 5544" -l pg/log start
    python examples/codes_in_postgres.py SET.hdf5 postgresql://postgres@127.0.0.1:5544/postgres
    pg/bin/pg_ctl -D pg/data stop
"""

import argparse

import numpy as np
import psycopg
from common import read_set, require_recall

import alsh

SEARCH = """
    SELECT id
    FROM (SELECT id, embedding FROM items ORDER BY code <~> %s::varbit LIMIT %s) AS shortlist
    ORDER BY embedding <#> %s::vector
    LIMIT 10
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("set", help="an HDF5 file with the arrays train, learn and test")
parser.add_argument("database", help="such as postgresql://postgres@127.0.0.1:5432/postgres")
parser.add_argument("--shortlist", type=int, default=100)
parser.add_argument("--hnsw", action="store_true", help="search a graph of the codes, not all")
parser.add_argument("--least", type=float, default=0.8, help="the recall below which this fails")
options = parser.parse_args()


def bit_string(code):
    return (np.unpackbits(code) + ord("0")).tobytes().decode()


def vector_string(vector):
    return str(vector.tolist())


with psycopg.connect(options.database) as database, database.transaction(force_rollback=True):
    items, sample, queries = read_set(options.set)
    queries = queries[:500]
    hasher = alsh.Hasher.fit(items, queries=sample, bits=256)
    print(hasher)

    database.execute("CREATE EXTENSION IF NOT EXISTS vector")
    database.execute(
        "CREATE TEMPORARY TABLE items "
        f"(id bigint, code bit({hasher.bits}), embedding vector({hasher.dimensions}))"
    )
    with database.cursor().copy("COPY items FROM STDIN") as copy:
        for row, code in enumerate(hasher.encode_items(items)):
            copy.write_row((row, bit_string(code), vector_string(items[row])))
    if options.hnsw:
        database.execute("CREATE INDEX ON items USING hnsw (code bit_hamming_ops)")
        database.execute(f"SET hnsw.ef_search = {options.shortlist}")  # it returns no more rows
        database.execute("SET enable_seqscan = off")

    best = np.full((len(queries), 10), -1)
    for ids, query, code in zip(best, queries, hasher.encode_queries(queries), strict=True):
        values = bit_string(code), options.shortlist, vector_string(query)
        found = [id for (id,) in database.execute(SEARCH, values)]
        ids[: len(found)] = found

require_recall(best, queries @ items.T, options.least)
