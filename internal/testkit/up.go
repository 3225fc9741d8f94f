package testkit

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/envfile"
	"github.com/gpuyard/gpuyard/internal/stack"
)

// Deployment is a running `gpuyard up`.
type Deployment struct {
	*Process
	NATSURL, DatabaseURL, ConsoleURL string
	// Env is the argument, for Start, Run or Output, that points a command at it.
	Env string
}

// Up starts `gpuyard up` on a folder, and waits until it is ready. It sees none of this machine's GPUs.
func Up(t testing.TB, dir string, flags ...string) Deployment {
	_, err := stack.FindPostgres(0)
	Need(t, "PostgreSQL", err)
	return AwaitUp(t, Start(t, append([]string{"GPUYARD_SYSFS_ROOT=" + t.TempDir(), "up", "--dir", dir}, flags...)...), dir)
}

// AwaitUp waits for an `up` that the caller has started.
func AwaitUp(t testing.TB, p *Process, dir string) Deployment {
	p.AwaitText("gpuyard is ready")
	path := filepath.Join(dir, "env")
	env, err := envfile.Read(path)
	require.NoError(t, err)
	return Deployment{p, env["GPUYARD_NATS_URL"], env["GPUYARD_DATABASE_URL"], env["GPUYARD_CONSOLE_URL"], "GPUYARD_ENV_FILE=" + path}
}
