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

	NATSURL     string
	DatabaseURL string
	ConsoleURL  string
	// Env points a command at this deployment. Pass it as the first argument of Start, Run or Output.
	Env string
}

// Up starts `gpuyard up` on a folder, and waits until it is ready. It sees none of this machine's GPUs.
func Up(t testing.TB, dir string, flags ...string) Deployment {
	_, err := stack.FindPostgres(0)
	Need(t, "PostgreSQL", err)

	args := append([]string{"GPUYARD_SYSFS_ROOT=" + t.TempDir(), "up", "--dir", dir}, flags...)
	return AwaitUp(t, Start(t, args...), dir)
}

// AwaitUp waits until an `up` that the caller has started on dir is ready.
func AwaitUp(t testing.TB, p *Process, dir string) Deployment {
	p.AwaitText("gpuyard is ready")

	path := filepath.Join(dir, "env")
	env, err := envfile.Read(path)
	require.NoError(t, err)

	return Deployment{
		Process:     p,
		NATSURL:     env["GPUYARD_NATS_URL"],
		DatabaseURL: env["GPUYARD_DATABASE_URL"],
		ConsoleURL:  env["GPUYARD_CONSOLE_URL"],
		Env:         "GPUYARD_ENV_FILE=" + path,
	}
}
