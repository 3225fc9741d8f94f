// Package testkit gives tests real servers and the real binary, and removes them afterwards.
//
// What a test starts is stopped when that test ends. The PostgreSQL server behind Database, and the binary, are shared
// by the tests of a package instead. A package that uses either needs this function, which removes them at the end:
//
//	func TestMain(m *testing.M) { testkit.Main(m) }
package testkit

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds a wait. It is long enough for a loaded machine, and costs nothing when the test passes.
const Patience = 90 * time.Second

// pollInterval is the pause between the attempts of Await.
const pollInterval = 50 * time.Millisecond

// shared holds what the tests of one package share, for Main to remove.
var shared struct {
	sync.Mutex
	dir      string
	cleanups []func()
}

// Main runs the tests, and then removes what they shared.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "gpuyard-test-")
	if err == nil {
		err = os.Chmod(dir, 0o755) // Some tests run the binary as another user.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	shared.dir = dir

	// Under nohup, or in the background of a script, these are ignored, and every child would ignore them too.
	// A signal that is caught has its default action again in a child.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}

	code := m.Run()

	for _, cleanup := range shared.cleanups {
		cleanup()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// sharedDir returns the folder that Main made. It fails the test if the package does not call Main.
func sharedDir(t testing.TB) string {
	require.NotEmpty(t, shared.dir, "add func TestMain(m *testing.M) { testkit.Main(m) }")
	return shared.dir
}

// Need skips the test if missing, the error from looking for something, is not nil. It adds the test's name and what
// it needs to the file that GPUYARD_TEST_SKIPS names. In CI it fails the test instead.
func Need(t testing.TB, what string, missing error) {
	t.Helper()
	if missing == nil {
		return
	}
	require.Empty(t, os.Getenv("CI"), "nothing is skipped in CI, and this test needs %s: %v", what, missing)

	// When the variable is not set there is no list, and opening it fails.
	list, err := os.OpenFile(os.Getenv("GPUYARD_TEST_SKIPS"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err == nil {
		fmt.Fprintf(list, "%s needs %s\n", t.Name(), what)
		require.NoError(t, list.Close())
	}

	t.Skipf("needs %s: %v", what, missing) //nolint:forbidigo // the one place that skips
}

// Log returns a logger that writes to the test's output.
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

// Receive waits for a value, and fails the test if none comes within Patience.
func Receive[T any](t testing.TB, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(Patience):
		require.FailNow(t, "nothing came in time")
	}
	return value
}

// Await polls until ready returns nil. After Patience it fails the test with the last error.
func Await(t testing.TB, ready func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := ready(); err != nil; err = ready() {
		if time.Now().After(deadline) {
			require.NoError(t, err, "still not so after %s", Patience)
		}
		time.Sleep(pollInterval)
	}
}
