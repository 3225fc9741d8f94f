-- words pads a model's words with spaces, so that A10 is no part of A100.
CREATE OR REPLACE FUNCTION gpuyard_store.words(model text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN regexp_replace(' ' || lower(coalesce(model, '')) || ' ', '[^[:alnum:]]+', ' ', 'g');
