-- unite is the union of many rows' spans. In PostgreSQL 14, range_agg takes only single ranges.
CREATE OR REPLACE AGGREGATE gpuyard_store.unite(tstzmultirange) (
    SFUNC = multirange_union,
    STYPE = tstzmultirange
);
