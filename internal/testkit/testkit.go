// Package testkit gives tests real servers and the real binary, and removes them afterwards.
//
// A package that calls Database or Binary has
//
//	func TestMain(m *testing.M) { testkit.Main(m) }
package testkit

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds a wait. It is long enough for a loaded machine, and costs nothing when the test passes.
const Patience = 90 * time.Second

var shared struct {
	sync.Mutex
	dir      string
	cleanups []func()
}

// Main runs the tests, and then removes what they shared.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "gpuyard-test-")
	if err == nil {
		err = os.Chmod(dir, 0o755) // some tests run the binary as another user
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	shared.dir = dir
	code := m.Run()
	for _, cleanup := range shared.cleanups {
		cleanup()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func sharedDir(t testing.TB) string {
	require.NotEmpty(t, shared.dir, "add func TestMain(m *testing.M) { testkit.Main(m) }")
	return shared.dir
}

// Need skips the test if something that it needs is missing, and adds that to the file that GPUYARD_TEST_SKIPS names.
// In CI it fails instead.
func Need(t testing.TB, what string, missing error) {
	t.Helper()
	if missing == nil {
		return
	}
	require.Empty(t, os.Getenv("CI"), "nothing is skipped in CI, and this test needs %s: %v", what, missing)
	if list, err := os.OpenFile(os.Getenv("GPUYARD_TEST_SKIPS"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
		fmt.Fprintf(list, "%s needs %s\n", t.Name(), what)
		require.NoError(t, list.Close())
	}
	t.Skipf("needs %s: %v", what, missing) //nolint:forbidigo // the one place that skips
}

// Log writes to the test's output.
func Log(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// Go runs a service until the test ends or stop is called, and requires that it then returns nil.
func Go(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, Receive(t, done))
	})
	t.Cleanup(stop)
	return stop
}

// Receive waits for a value.
func Receive[T any](t testing.TB, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(Patience):
		require.FailNow(t, "nothing came in time")
	}
	return value
}

// Await polls until ready returns nil, and otherwise fails with its last error.
func Await(t testing.TB, ready func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := ready(); err != nil; err = ready() {
		if time.Now().After(deadline) {
			require.NoError(t, err, "still not so after %s", Patience)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
