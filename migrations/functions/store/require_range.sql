-- require_range refuses a range that ends before it starts, or that has a null end.
CREATE OR REPLACE FUNCTION gpuyard_store.require_range(since timestamptz, until timestamptz)
RETURNS void
LANGUAGE sql IMMUTABLE
RETURN gpuyard_store.require(
    since <= until,
    'the range ends before it starts, or lacks an end: give since, then a later until'
);
