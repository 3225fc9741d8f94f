package owner

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/kube"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

func TestAPodCarriesItsControllerAndPickedLabels(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer t0ken spec.nodeName=n1", r.Header.Get("Authorization")+" "+r.URL.Query().Get("fieldSelector"))
		fmt.Fprint(w, spelled.Replace(`{"items":[{"metadata":{"uid":"UID","name":"chat-7d9f-x2","namespace":"ml",
			"labels":{"team":"nlp","owner":"carol","pod-template-hash":"7d9f"},
			"ownerReferences":[{"kind":"ConfigMap","name":"c"},{"kind":"ReplicaSet","name":"chat-7d9f","controller":true}]},
			"status":{"containerStatuses":[{"name":"proxy","containerId":"containerd://OUTER"},{"name":"server","containerId":"containerd://ID"}]}}]}`))
	}))
	defer server.Close()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "10"), 0o755))
	for name, text := range map[string]string{
		"token": "t0ken\n", "ca.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"10/stat": "10 (python) S 1" + strings.Repeat(" 0", 20), "10/cgroup": spelled.Replace("0::/kubepods/podUID/ID"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	r := New(Config{Proc: proc.FS(dir), API: &kube.API{URL: server.URL, Account: dir, Node: "n1"}, Labels: []string{"team", "cost"}, Wait: time.Minute})
	view := r.Resolve(t.Context(), time.Now(), []card.Card{{Processes: []card.Process{{PID: 10}}}})
	assert.Equal(t, Owner{Workload: "k8s:ml/chat-7d9f-x2/server", Scope: "ml", User: "carol", Controller: "Deployment/chat",
		Labels: map[string]string{"team": "nlp"}, Namespace: "ml", Pod: "chat-7d9f-x2", Container: "server"}, view.Processes[10].Owner)
}

func TestNamesOfDevices(t *testing.T) {
	cards := map[string]card.Identity{
		"nvidia": {Vendor: card.NVIDIA, Index: 1, UUID: "GPU-ab", PCI: "0000:9b:00.0", Files: []string{"nvidia3"}},
		"slice":  {Vendor: card.NVIDIA, Index: 1, UUID: "MIG-cd", PCI: "0000:9b:00.0", Instance: &card.Instance{Index: 2, GPU: 7}},
		"amd":    {Vendor: card.AMD, Index: 1, PCI: "0000:03:00.0", Files: []string{"card2", "renderD129"}},
	}
	for name, want := range map[string]string{
		"all": "nvidia", "1": "nvidia", "GPU-AB": "nvidia", "GPU-ab::3": "nvidia", "nvidia.com/gpu=all": "nvidia", "/dev/nvidia3": "nvidia",
		"nvidia3": "nvidia", "nvidia3/vgpu0": "nvidia", "gpu-3": "nvidia", "0000:9B:00.0": "nvidia",
		"MIG-cd": "slice", "1:2": "slice", "nvidia1/gi7": "slice",
		"amd.com/gpu=1": "amd", "/dev/dri": "amd", "/dev/dri/renderD129": "amd", "card2-0": "amd", "0000:03:00.0": "amd",
		"": "", "0": "", "none": "", "void": "", "/dev/kfd": "", "/dev/nvidiactl": "", "nvidia1": "",
	} {
		for which, id := range cards {
			assert.Equal(t, which == want, refersTo(name, id), "%q and %s", name, which)
		}
	}
}
