package compose_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
)

const (
	machineName = "gpu-2"
	machineGPUs = 3
)

// machine is a second GPU machine: a bare Debian container with the C library for a driver, and a user called ada.
type machine struct {
	*stack
	name string
}

func (s *stack) newMachine(t *testing.T) *machine {
	m := &machine{s, s.project + "-machine"}
	deb, _ := testkit.Packages(t)
	library := fakenvml.NewDriver(t, fakenvml.DriverCurrent, fakenvml.State{Reap: true, GPUs: make([]fakenvml.GPU, machineGPUs)})
	require.NoError(t, os.WriteFile(library.JobsPath, nil, 0o666))
	require.NoError(t, os.Chmod(library.JobsPath, 0o666))
	job, err := filepath.Abs("testdata/job")
	require.NoError(t, err)
	docker(t, "run", "--detach", "--init", "--name", m.name, "--hostname", machineName, "--network", s.network(), "--dns", "127.0.0.1",
		"--cap-add", "SYS_PTRACE", "-v", deb+":/gpuyard.deb:ro", "-v", library.Dir+":/nvml", "-v", job+":/usr/local/bin/job:ro",
		testkit.Image(t, "BASE"), "sleep", "3600")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.as(t, "root", "tail -n 10 /tmp/*.log; true"))
		}
		docker(t, "rm", "--force", m.name)
	})
	m.as(t, "root", "echo ada:x:1000:1000::/home/ada:/bin/sh >>/etc/passwd")
	return m
}

func (s *stack) network() string { return s.project + "_default" }

func (m *machine) shell(user, script string) *exec.Cmd {
	return exec.Command("docker", "exec", "--interactive", "--user", user, m.name, "bash", "-c", script)
}

func (m *machine) as(t *testing.T, user, script string) string {
	t.Helper()
	return run(t, m.shell(user, script))
}

func (m *machine) startProducer(t *testing.T) {
	m.as(t, "root", `gpuyard producer --env-file /etc/gpuyard/producer.env --interval 500ms --nvml-library /nvml/libnvidia-ml.so.1 \
		--docker-socket none --kubelet-socket none --kernel-log none >>/tmp/producer.log 2>&1 & echo $! >/tmp/producer.pid`)
}

func (m *machine) testJoin(t *testing.T) {
	invitation := m.cli(t, "invite", "nats", "nats-2", "nats-3")
	m.as(t, "root", "dpkg --install /gpuyard.deb")
	join := m.shell("root", "umask 077; gpuyard join")
	join.Stdin = strings.NewReader(invitation)
	run(t, join)

	m.startProducer(t)
	testkit.AwaitValue(t, machineGPUs, m.database, "SELECT count(DISTINCT gpu_id) FROM gpuyard.gpu_samples WHERE node = $1", machineName)
}

func (m *machine) testSecondUser(t *testing.T) {
	assert.Contains(t, m.as(t, "ada", "gpuyard top --once --csv --node "+machineName), machineName+"/"+fakenvml.UUID(0))
	assert.Contains(t, m.as(t, "ada", "gpuyard run --memory 2GiB --wait 60s -- printenv CUDA_VISIBLE_DEVICES"), "GPU-fa4e")
	testkit.AwaitValue(t, 1, m.database, "SELECT count(*) FROM gpuyard.grants WHERE user_name = 'ada' AND action = 'released'")

	readable := m.as(t, "ada", "cat /etc/gpuyard/* 2>/dev/null; true")
	for name, secret := range m.secrets.Passwords {
		assert.Equal(t, name == access.Name(access.User), strings.Contains(readable, secret), name)
	}
	for _, command := range []string{"drain " + machineName, "producer --source sim --spool-dir none --metrics-listen 127.0.0.1:0"} {
		assert.Contains(t, m.as(t, "ada", "grep -m 1 'does not allow' <(timeout 20 gpuyard "+command+" 2>&1); kill $!; true"), "role does not allow")
	}
	assert.Zero(t, testkit.Value[int](t, m.database, "SELECT count(*) FROM gpuyard.grants WHERE action = 'drained' AND node = $1", machineName))
}
