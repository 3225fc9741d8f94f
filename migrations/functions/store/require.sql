-- require refuses a wrong argument, with the problem as its message. Null counts as wrong.
CREATE OR REPLACE FUNCTION gpuyard_store.require(ok boolean, problem text)
RETURNS void
LANGUAGE plpgsql IMMUTABLE
AS $$
BEGIN
    IF ok IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = problem;
    END IF;
END $$;
