package kube

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A process whose cgroup names a pod and no container is looked up under the empty id.
func TestAContainerThatHasNotStartedNamesNoProcess(t *testing.T) {
	const list = `{"items": [{
		"metadata": {"uid": "u1", "namespace": "search", "name": "chat-0"},
		"status": {"containerStatuses": [
			{"name": "server", "containerID": "containerd://abc"},
			{"name": "waiting"}
		]}
	}]}`

	pods, err := parsePods(strings.NewReader(list))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"abc": "server"}, pods["u1"].Containers)
}
