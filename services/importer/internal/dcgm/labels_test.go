package dcgm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// parse reads labels that are written as name=value, with spaces between.
func parse(text string) labels {
	l := labels{}
	for field := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(field, "=")
		l[name] = value
	}
	return l
}

func TestOwners(t *testing.T) {
	const operator = "namespace=gpu-operator pod=nvidia-dcgm-exporter-cwbcm container=nvidia-dcgm-exporter "

	for text, want := range map[string]string{
		"":                                     "",
		"namespace=a pod=b container=c":        "k8s:a/b/c",
		"pod=b":                                "k8s:unknown/b",
		"namespace=a pod=dcgmproftester2":      "k8s:a/dcgmproftester2",
		"namespace=a pod=b container=exporter": "k8s:a/b/exporter",

		// The exporter's own pod, as its charts name it.
		operator: "",
		"namespace=monitoring pod=dcgm-x7k2p container=exporter":                  "",
		"namespace=monitoring pod=metrics-x7k2p service=metrics job=metrics":      "",
		"namespace=a pod=metrics-trainer service=metrics job=metrics container=c": "k8s:a/metrics-trainer/c",

		operator + "exported_namespace=a exported_pod=b exported_container=c":       "k8s:a/b/c",
		operator + "pod_namespace=a pod_name=b container_name=c":                    "k8s:a/b/c",
		"namespace=monitoring exported_namespace=a pod=b container=c":               "k8s:a/b/c",
		"pod=prometheus-0 exported_pod=dcgm-exporter-x7k2p":                         "",
		"pod=prometheus-0 exported_pod=dcgm-exporter-x7k2p exported_exported_pod=b": "k8s:unknown/b",

		// Pods that only look like the exporter's.
		"pod=train-x7k2p service=train job=gpus":                                           "k8s:unknown/train-x7k2p",
		operator + "exported_namespace=a exported_pod=dcgmproftester exported_container=c": "k8s:a/dcgmproftester/c",

		"hpc_job=4711": "slurm:unknown/4711",
		"hpc_job=4711 namespace=slurm pod=slurmd-0": "slurm:unknown/4711",
		"hpc_job=a\x1b[2J":                          `slurm:unknown/a\x1b[2J`,
	} {
		assert.Equal(t, want, parse(text).owner().workload, text)
	}

	assert.Equal(t, "ada", parse("pod=jupyter-ada hub_jupyter_org_username=ada").owner().user)
}

func TestNodes(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "",
		"Hostname=a instance=10.0.0.1:9400":   "a",
		"hostname=a.example.org node=b":       "a.example.org",
		"hostname=relay exported_hostname=a":  "a",
		"Hostname=a/b":                        "a_b",
		"instance=a:9400":                     "a",
		"instance=[fd00::1]:9400":             "fd00::1",
		"Hostname=3f4e5d6c7b8a instance=a:80": "a",

		"Hostname=nvidia-dcgm-exporter-cwbcm kubernetes_node=a instance=10.0.0.1:9400": "a",
		"Hostname=nvidia-dcgm-exporter-cwbcm hostname=a instance=10.0.0.1:9400":        "a",
	} {
		assert.Equal(t, want, parse(text).node(""), text)
	}

	assert.Equal(t, "b", parse("Hostname=a host=b").node("host"))
	assert.Empty(t, parse("Hostname=a").node("host"))
}

func TestACardIsNamedAsTheProducerNamesIt(t *testing.T) {
	for text, want := range map[string]string{
		"gpu=1 pci_bus_id=00000000:8D:00.0 UUID=GPU-a": "GPU-a",
		"gpu=1 uuid=GPU-a":                  "GPU-a",
		"gpu=1 pci_bus_id=00000000:8D:00.0": "0000:8d:00.0",
		"gpu=1":                             "index-1",
		"gpu=-1":                            "",
	} {
		assert.Equal(t, want, parse(text).identity().identifier, text)
	}
}
