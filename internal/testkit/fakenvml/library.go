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

// Driver is the generation of driver whose functions the library has.
type Driver int

// The drivers that differ in their functions.
const (
	Driver450      Driver = 450 // only the first version of the process lists
	Driver470      Driver = 470 // no MemoryInfo_v2, v3 process lists, ClocksEventReasons or GPM
	DriverEarly535 Driver = 535 // 32-byte records under the v3 name
	DriverCurrent  Driver = 570
)

// Library is one copy of the library, with a state of its own. It needs no variable, so tests can run in parallel.
type Library struct {
	Dir       string // holds the three files, readable by all: mount it in a container
	Path      string // the value of --nvml-library
	StatePath string
	JobsPath  string // a job may append "process gpu=UUID pid=$$ memory=2G util=50" here; see State.Reap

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
	code, err := compiled(driver)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, "libnvidia-ml.so.1")
	require.NoError(t, os.WriteFile(path, code, 0o755))
	l := &Library{Dir: dir, Path: path, StatePath: path + ".state", JobsPath: path + ".state.jobs", t: t}
	l.Update(func(s *State) { *s = state })
	return l
}

// Update changes the state in one step. The producer sees it at its next poll.
func (l *Library) Update(change func(*State)) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.state)
	require.NoError(l.t, os.WriteFile(l.StatePath+".new", []byte(l.state.String()), 0o644))
	require.NoError(l.t, os.Rename(l.StatePath+".new", l.StatePath))
}

// Flags make a producer read this library and none of the machine's own GPUs, sockets or logs.
func (l *Library) Flags() []string {
	return []string{"--source", "nvml", "--nvml-library", l.Path,
		"--docker-socket", "none", "--kubelet-socket", "none", "--kernel-log", "none"}
}

var builds = struct {
	sync.Mutex
	code map[Driver][]byte
}{code: map[Driver][]byte{}}

func compiled(driver Driver) (code []byte, err error) {
	builds.Lock()
	defer builds.Unlock()
	if builds.code[driver] == nil {
		builds.code[driver], err = compile(driver)
	}
	return builds.code[driver], err
}

func compile(driver Driver) ([]byte, error) {
	dir, err := os.MkdirTemp("", "fakenvml")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-Wall", fmt.Sprintf("-DDRIVER=%d", driver), "-o", "lib.so", "csrc/nvml.c", "-ldl")
	gcc.Dir = dir
	if out, err := gcc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the stand-in NVML library, which needs gcc: %w\n%s", err, out)
	}
	return os.ReadFile(filepath.Join(dir, "lib.so"))
}
