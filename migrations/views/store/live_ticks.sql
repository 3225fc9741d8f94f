-- live_ticks has each time of a live measurement, once or more.
CREATE OR REPLACE VIEW gpuyard_store.live_ticks AS
SELECT time FROM gpuyard_store.sample_blocks_live
-- +upgrade Begin
UNION ALL
SELECT time FROM gpuyard_store.gpu_samples_live
-- +upgrade End
;
