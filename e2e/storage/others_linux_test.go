package storage

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

// BenchmarkOtherStores counts what the same samples take in Prometheus and in VictoriaMetrics: a series for each reading
// of a GPU, two for each process and one for each allocation. They hold no trends and no rollups.
func BenchmarkOtherStores(b *testing.B) {
	for _, program := range []string{"promtool", "victoria-metrics"} {
		_, missing := exec.LookPath(program)
		testkit.Need(b, program, missing)
	}

	for _, shape := range shapes(newRecording(b)) {
		b.Run(shape.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "samples.txt")
			ticks, samples := writeOpenMetrics(b, path, shape.all)
			b.ReportMetric(prometheusBytes(b, path)/float64(ticks), "prometheus-B/tick")
			b.ReportMetric(victoriaMetricsBytes(b, path, samples)/float64(ticks), "victoria-B/tick")
			b.ReportMetric(0, "ns/op")
		})
	}
}

var deviceReadings = readings.FieldsOf[events.Device]()

func writeOpenMetrics(b *testing.B, path string, all measurements) (ticks, samples int) {
	file, err := os.Create(path)
	require.NoError(b, err)
	defer file.Close()
	out := bufio.NewWriter(file)

	for m := range all {
		write := func(name, labels string, value *float64) {
			if value != nil {
				samples++
				fmt.Fprintf(out, "%s{%s} %v %.3f\n", name, labels, *value, float64(m.TimeUnixUS)/1e6)
			}
		}
		writeFurther := func(labels string, further events.Readings) {
			for key, value := range further {
				write(key, labels, value)
			}
		}

		ticks += len(m.Devices)
		for _, d := range m.Devices {
			labels := fmt.Sprintf("gpu=%q", d.GPUID)
			for _, reading := range deviceReadings {
				write(reading.Key, labels, reading.Get(&d))
			}
			writeFurther(labels, d.Readings)
			for _, a := range d.Allocations {
				write("allocated", fmt.Sprintf("%s,workload=%q", labels, a.Workload), new(1.0))
			}
		}

		for _, p := range m.Processes {
			labels := fmt.Sprintf(`gpu=%q,pid="%d",workload=%q`, p.GPUID, p.ProcessID, *p.Workload)
			write("process_memory", labels, new(float64(*p.MemoryUsed)))
			write("process_utilization", labels, (*float64)(p.ComputeUtilization))
		}

		writeFurther(fmt.Sprintf("node=%q", m.Node), m.Readings)
		for _, w := range m.Workloads {
			writeFurther(fmt.Sprintf("node=%q,workload=%q", m.Node, w.Workload), w.Readings)
		}
	}

	fmt.Fprintln(out, "# EOF")
	require.NoError(b, out.Flush())
	return ticks, samples
}

// prometheusBytes is the size of one compacted block, with no write-ahead log.
func prometheusBytes(b *testing.B, path string) float64 {
	dir := b.TempDir()
	output, err := exec.Command("promtool", "tsdb", "create-blocks-from", "--max-block-duration=18h", "openmetrics", path, dir).CombinedOutput()
	require.NoError(b, err, "%s", output)
	return folderBytes(b, dir)
}

// victoriaMetricsBytes is the size of its data and index after a forced merge, without its caches.
func victoriaMetricsBytes(b *testing.B, path string, samples int) float64 {
	dir := b.TempDir()
	address := testkit.FreeAddress(b)
	server := testkit.StartCommand(b, exec.Command("victoria-metrics", "-storageDataPath="+dir, "-httpListenAddr="+address))

	post := func(route string, body io.Reader) (string, error) {
		response, err := http.Post("http://"+address+route, "text/plain", body)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		return string(text), err
	}
	testkit.Await(b, func() error {
		_, err := post("/health", nil)
		return err
	})

	file, err := os.Open(path)
	require.NoError(b, err)
	defer file.Close()
	_, err = post("/api/v1/import/prometheus", file)
	require.NoError(b, err)

	testkit.Await(b, func() error {
		page, err := post("/metrics", nil)
		if want := fmt.Sprintf("vm_rows_added_to_storage_total %d\n", samples); err == nil && !strings.Contains(page, want) {
			return fmt.Errorf("its metrics lack %q", want)
		}
		return err
	})
	for _, route := range []string{"/internal/force_flush", "/internal/force_merge"} {
		_, err = post(route, nil)
		require.NoError(b, err)
	}
	server.AwaitText("has been successfully finished")
	server.Stop()

	return folderBytes(b, filepath.Join(dir, "data")) + folderBytes(b, filepath.Join(dir, "indexdb"))
}

func folderBytes(b *testing.B, dir string) (sum float64) {
	require.NoError(b, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			sum += float64(info.Size())
		}
		return err
	}))
	return sum
}
