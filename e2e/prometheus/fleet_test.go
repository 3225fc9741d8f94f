package prometheus

import (
	"fmt"
	"time"
)

const (
	cadence = 30 * time.Second
	// scrapes is two hours of them.
	scrapes = 240
)

// start is the time of the first scrape. It is far past the retention of live samples.
var start = time.Date(2025, 3, 2, 10, 0, 7, 123e6, time.UTC)

func scrapeTime(i int) time.Time { return start.Add(time.Duration(i) * cadence) }

// card returns the labels that dcgm-exporter gives a GPU, apart from its host's.
func card(node string, index int, model string) labels {
	return labels{
		"gpu":        fmt.Sprint(index),
		"UUID":       fmt.Sprintf("GPU-%s-%d", node, index),
		"pci_bus_id": fmt.Sprintf("00000000:%02X:00.0", 0x1a+index),
		"device":     fmt.Sprint("nvidia", index),
		"modelName":  model,
		"job":        "dcgm-exporter",
		"instance":   node + ":9400",
	}
}

// writeFleet stores two hours of three nodes, each of which is monitored in another way.
func writeFleet(s server) {
	for first := 0; first < scrapes; first += 20 {
		batch := samples{}
		for i := first; i < first+20; i++ {
			addKubernetesNode(batch, i)
			addSlurmNode(batch, i)
			addMIGNode(batch, i)
		}
		s.write(batch)
	}
	s.flush()
}

// addKubernetesNode is scraped through a ServiceMonitor, so the pods that hold GPUs are in exported_ labels.
// GPU 0 has a notebook that idles. GPU 1 has a busy pod, from the second hour another, and nobody in the last half hour.
func addKubernetesNode(batch samples, i int) {
	at := scrapeTime(i)
	target := func(index int) labels {
		return card("kube", index, "NVIDIA H100 80GB HBM3").with("Hostname", "kube",
			"namespace", "gpu-operator", "pod", "nvidia-dcgm-exporter-cwbcm", "container", "nvidia-dcgm-exporter")
	}
	heldBy := func(index int, pod string) labels {
		return target(index).with("exported_namespace", "research", "exported_pod", pod, "exported_container", "main")
	}

	notebook := heldBy(0, "notebook")
	batch.add("DCGM_FI_DEV_GPU_UTIL", notebook, at, 0, float64(i%3))
	batch.add("DCGM_FI_DEV_FB_USED", notebook, at, 0, float64(1000+i))
	batch.add("DCGM_FI_DEV_FB_FREE", notebook, at, 0, float64(80000-i))
	batch.add("DCGM_FI_DEV_FB_RESERVED", notebook, at, 0, 559)
	batch.add("DCGM_FI_DEV_POWER_USAGE", notebook, at, 0, 70+float64(i)/8)
	batch.add("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", notebook, at, 0, float64(9e9+2000*i))
	batch.add("DCGM_FI_DEV_MEMORY_TEMP", notebook, at, 0, float64(30+i%7))

	// Each of DCGM's blanks.
	batch.add("DCGM_FI_DEV_GPU_TEMP", notebook, at, 0, 0x7ffffff2)
	batch.add("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", notebook, at, 0, 0x7ffffffffffffff2)
	batch.add("DCGM_FI_PROF_PCIE_TX_BYTES", notebook, at, 0, 1<<47)

	holders := func(i int) (holder labels, percent float64) {
		switch {
		case i < 120:
			return heldBy(1, "train-1"), 90
		case i < 180:
			return heldBy(1, "train-2"), 50
		}
		return target(1), 0
	}
	holder, percent := holders(i)
	batch.add("DCGM_FI_DEV_GPU_UTIL", holder, at, 0, percent)
	if i == 120 || i == 180 {
		previous, _ := holders(i - 1)
		batch.add("DCGM_FI_DEV_GPU_UTIL", previous, at, 0, stale)
	}
}

// addSlurmNode has the names of dcgm-exporter 4.9, and two jobs on one GPU. A pair of servers scrapes it, 11 s apart,
// and the first of them is down for ten minutes.
func addSlurmNode(batch samples, i int) {
	for _, job := range []string{"4711", "4712"} {
		held := card("hpc", 0, "NVIDIA L40S").with("hostname", "hpc", "hpc_job", job)
		add := func(replica string, at time.Time) {
			batch.add("DCGM_FI_DEV_GPU_UTIL_RATIO", held.with("prometheus_replica", replica), at, 0, 0.57)
			batch.add("DCGM_FI_DEV_FB_USED_BYTES", held.with("prometheus_replica", replica), at, 0, 3<<30)
			batch.add("DCGM_FI_DEV_FB_CAPACITY_BYTES", held.with("prometheus_replica", replica), at, 0, 48<<30)
		}

		if i < 100 || i >= 120 {
			add("prometheus-0", scrapeTime(i))
		}
		if i > 0 {
			add("prometheus-1", scrapeTime(i).Add(-11*time.Second))
		}
	}
}

// addMIGNode has one GPU in two slices, of whose pods the first idles. It is scraped with honor_labels.
func addMIGNode(batch samples, i int) {
	activity := map[string]float64{"1": 0.02, "2": 0.3}
	for id, profile := range map[string]string{"1": "3g.20gb", "2": "4g.20gb"} {
		slice := card("mig", 0, "NVIDIA A100-SXM4-40GB").with("Hostname", "mig", "GPU_I_ID", id, "GPU_I_PROFILE", profile,
			"namespace", "serving", "pod", "model-"+id, "container", "server")

		batch.add("DCGM_FI_PROF_GR_ENGINE_ACTIVE", slice, scrapeTime(i), 0, activity[id])
		batch.add("DCGM_FI_DEV_FB_USED", slice, scrapeTime(i), 0, 480)
		batch.add("DCGM_FI_DEV_FB_FREE", slice, scrapeTime(i), 0, 20000)
		batch.add("DCGM_FI_DEV_POWER_USAGE", slice, scrapeTime(i), 0, 100)
	}
}
