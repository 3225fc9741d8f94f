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

const podList = `{"items": [{
	"metadata": {
		"uid": "UID", "name": "chat-7d9f-x2", "namespace": "ml",
		"labels": {"team": "nlp", "owner": "carol", "pod-template-hash": "7d9f"},
		"ownerReferences": [
			{"kind": "ConfigMap", "name": "c"},
			{"kind": "ReplicaSet", "name": "chat-7d9f", "controller": true}
		]
	},
	"status": {"containerStatuses": [
		{"name": "proxy", "containerId": "containerd://OUTER"},
		{"name": "server", "containerId": "containerd://ID"}
	]}
}]}`

func TestAPodCarriesItsControllerAndPickedLabels(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer t0ken", r.Header.Get("Authorization"))
		assert.Equal(t, "spec.nodeName=n1", r.URL.Query().Get("fieldSelector"))
		fmt.Fprint(w, placeholders.Replace(podList))
	}))
	defer server.Close()

	// One folder serves as both the service account and /proc.
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "10"), 0o755))
	for name, text := range map[string]string{
		"token":     "t0ken\n",
		"ca.crt":    string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"10/stat":   "10 (python) S 1" + strings.Repeat(" 0", 20),
		"10/cgroup": placeholders.Replace("0::/kubepods/podUID/ID"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}

	resolver := New(Config{
		Proc:   proc.FS(dir),
		API:    &kube.API{URL: server.URL, Account: dir, Node: "n1"},
		Labels: []string{"team", "cost"},
		Wait:   time.Minute,
	})
	view := resolver.Resolve(t.Context(), time.Now(), []card.Card{{Processes: []card.Process{{PID: 10}}}})

	assert.Equal(t, Owner{
		Workload:   "k8s:ml/chat-7d9f-x2/server",
		Scope:      "ml",
		User:       "carol",
		Controller: "Deployment/chat",
		Labels:     map[string]string{"team": "nlp"},
		Namespace:  "ml",
		Pod:        "chat-7d9f-x2",
		Container:  "server",
	}, view.Processes[10].Owner)
}
