package fakenvml

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

//go:embed csrc
var sources embed.FS

// Driver is a generation of NVIDIA's driver. It decides which functions the library exports.
type Driver int

// The drivers that differ in their functions.
const (
	Driver450      Driver = 450 // only the first version of the process lists
	Driver470      Driver = 470 // no MemoryInfo_v2, v3 process lists, ClocksEventReasons or GPM
	DriverEarly535 Driver = 535 // 32-byte records under the v3 name
	DriverCurrent  Driver = 570
)

// Library is one copy of the library, with a state of its own. It finds that state beside itself, and not through an
// environment variable, so tests can run in parallel.
type Library struct {
	// Dir holds the three files below. Anyone can read it, so it can be mounted in a container.
	Dir string
	// Path is the library itself, and the value for --nvml-library.
	Path string
	// StatePath is the state file, which Update writes.
	StatePath string
	// JobsPath is where a job may append a line such as "process gpu=UUID pid=$$ memory=2G util=50". See State.Reap.
	JobsPath string

	t     testing.TB
	mu    sync.Mutex
	state State
}

// New builds the library of a current driver with these cards.
func New(t testing.TB, gpus ...GPU) *Library {
	t.Helper()
	return NewDriver(t, DriverCurrent, State{GPUs: gpus})
}

// NewDriver builds the library of the given driver. It skips the test on a system that has no NVML.
func NewDriver(t testing.TB, driver Driver, state State) *Library {
	t.Helper()
	if runtime.GOOS != "linux" {
		testkit.Need(t, "Linux", errors.New("NVML is read on no other system"))
	}

	code, err := compileOnce(driver)
	require.NoError(t, err)

	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, "libnvidia-ml.so.1")
	require.NoError(t, os.WriteFile(path, code, 0o755))

	library := &Library{
		Dir:       dir,
		Path:      path,
		StatePath: path + ".state",
		JobsPath:  path + ".state.jobs",
		t:         t,
	}
	library.Update(func(s *State) { *s = state })
	return library
}

// Update changes the state, and replaces the state file atomically. The producer sees the change at its next poll.
func (l *Library) Update(change func(*State)) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()

	change(&l.state)
	temporary := l.StatePath + ".new"
	require.NoError(l.t, os.WriteFile(temporary, []byte(l.state.String()), 0o644))
	require.NoError(l.t, os.Rename(temporary, l.StatePath))
}

// Flags returns the flags that make a producer read this library, and none of the machine's own GPUs, sockets or logs.
func (l *Library) Flags() []string {
	return []string{
		"--source", "nvml",
		"--nvml-library", l.Path,
		"--docker-socket", "none",
		"--kubelet-socket", "none",
		"--kernel-log", "none",
	}
}

// builds caches the compiled library of each driver.
var builds = struct {
	sync.Mutex
	code map[Driver][]byte
}{code: map[Driver][]byte{}}

// compileOnce returns the compiled library of a driver, from the cache if it is there.
func compileOnce(driver Driver) (code []byte, err error) {
	builds.Lock()
	defer builds.Unlock()

	if builds.code[driver] == nil {
		builds.code[driver], err = compile(driver)
	}
	return builds.code[driver], err
}

// compile runs gcc on the embedded sources, and returns the content of the shared library.
func compile(driver Driver) ([]byte, error) {
	dir, err := os.MkdirTemp("", "fakenvml")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}

	defineDriver := fmt.Sprintf("-DDRIVER=%d", driver)
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-Wall", defineDriver, "-o", "lib.so", "csrc/nvml.c", "-ldl")
	gcc.Dir = dir
	if out, err := gcc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the stand-in NVML library, which needs gcc: %w\n%s", err, out)
	}

	return os.ReadFile(filepath.Join(dir, "lib.so"))
}
