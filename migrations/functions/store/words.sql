-- words returns a model's words in lower case with a space on each side, so that A10 is no part of A100.
--
-- The unique index of gpuyard_store.prices holds its results, and a definition cannot rebuild that.
-- To change what it returns, give it a new name and a new index in a migration.
CREATE OR REPLACE FUNCTION gpuyard_store.words(model text)
RETURNS text
LANGUAGE sql IMMUTABLE
RETURN regexp_replace(' ' || lower(coalesce(model, '')) || ' ', '[^[:alnum:]]+', ' ', 'g');
