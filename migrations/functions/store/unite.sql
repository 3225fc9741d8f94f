CREATE OR REPLACE AGGREGATE gpuyard_store.unite(tstzmultirange) (SFUNC = multirange_union, STYPE = tstzmultirange);
