package analytics

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// smiTable has an idle process on a whole GPU, and one on a slice that is a quarter of another.
const smiTable = `| NVIDIA-SMI 570.00.00              Driver Version: 570.00.00      CUDA Version: 12.8     |
|   0  NVIDIA A100-SXM4-40GB          On  |   00000000:10:00.0 Off |                    0 |
| N/A   50C    P0             60W /  400W |    9000MiB /  40960MiB |      0%      Default |
|   1  NVIDIA A100-SXM4-40GB          On  |   00000000:11:00.0 Off |                   On |
| N/A   50C    P0             90W /  400W |     900MiB /  40960MiB |     N/A      Default |
| MIG devices:                                                                            |
|  1    3   0   0  |             800MiB / 10240MiB    | 28      0 |  2   0    1    0    0 |
| Processes:                                                                              |
|=========================================================================================|
|    0   N/A  N/A             100      C   /usr/bin/notebook                      8990MiB |
|    1    3    0              101      C   serve                                   790MiB |
+-----------------------------------------------------------------------------------------+
`

func TestReportsAnswerFromEachFormOfLog(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	b := nats.Bus()
	url := record(t, b)

	// Each log covers an hour, in six ticks. dmon's and pmon's have no times.
	var table string
	dmon := "# gpu   pwr    sm    fb\n# Idx     W     %    MB\n"
	pmon := "# gpu   pid  type    sm    fb   command\n# Idx     #   C/G     %    MB   name\n"
	amd := "timestamp,gpu,gfx_activity,socket_power\n"
	for tick := range 6 {
		at := minute(tick * 10)
		table += at.Format("Mon Jan _2 15:04:05 2006\n") + smiTable
		dmon += "    0   200    80  3000\n"
		pmon += "    0     7     C    60  1000   train\n    0     8     C    20  2000   score\n"
		amd += fmt.Sprintf("%d,0,50,300\n", at.Unix())
	}

	counted := []string{"--node", "monitored", "--start", start.Format("2006-01-02 15:04"), "--cadence", "10m"}
	for log, flags := range map[string][]string{table: {"--node", "table"}, dmon: counted, pmon: counted, amd: {"--node", "amd"}} {
		testkit.Output(t, append([]string{"import", save(t, log), "--timezone", "UTC", "--nats-url", nats.URL}, flags...)...)
	}
	awaitRecorded(t, b)

	db := open(t, url)
	assert.Equal(t, []string{
		"amd/index-0 amd - 6",
		"monitored/index-0 nvidia - 6",
		"table/0000:10:00.0 nvidia - 6",
		"table/0000:11:00.0 nvidia - 6",
		"table/0000:11:00.0-mig-3 nvidia table/0000:11:00.0 6",
	}, rows(t, db, `SELECT gpu_id, vendor, parent_gpu_id, count(*) FROM gpuyard.gpu_samples GROUP BY 1, 2, 3 ORDER BY gpu_id COLLATE "C"`))
	assert.Equal(t, []string{
		"process:monitored/score-8 0.5 0.2",
		"process:monitored/train-7 0.5 0.6",
		"process:table/notebook-100 1 0",
		"process:table/serve-101 0.25 -",
	}, rows(t, db, `SELECT name, allocated_gpu_hours, used_gpu_hours FROM gpuyard.usage($1, $2, 'workload')
		WHERE name LIKE 'process:%' ORDER BY 1`, minute(0), minute(60)))
	assert.Equal(t, []string{"process:table/notebook-100"},
		rows(t, db, `SELECT workload FROM gpuyard.idle($1, $2)`, minute(0), minute(60)))
}

// awaitRecorded waits until the recorder has stored every measurement.
func awaitRecorded(t *testing.T, b *bus.Bus) {
	testkit.Await(t, func() error {
		state, err := b.State(t.Context(), bus.Measurements)
		if err == nil && state.Unrecorded > 0 {
			err = fmt.Errorf("%d events are not stored", state.Unrecorded)
		}
		return err
	})
}
