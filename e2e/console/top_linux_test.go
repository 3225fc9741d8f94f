package console

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// terminal is a pseudo-terminal, with all that has been written to it.
type terminal struct {
	keyboard *os.File // the side that the test types into, and reads the output from
	device   *os.File // the side that the program runs on

	mu     sync.Mutex
	output strings.Builder
}

func newTerminal(t *testing.T) *terminal {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	testkit.Need(t, "a pseudo-terminal", err)

	// Unlock the other side, and open it.
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() {
		device.Close()
		keyboard.Close()
	})

	require.NoError(t, unix.IoctlSetWinsize(int(device.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 20, Col: 150}))
	term := &terminal{keyboard: keyboard, device: device}
	go func() { _, _ = keyboard.WriteTo(term) }()
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.output.Write(p)
}

// await waits for a text, and returns all the output up to then.
func (term *terminal) await(t *testing.T, text string) (output string) {
	t.Helper()
	testkit.Await(t, func() error {
		term.mu.Lock()
		defer term.mu.Unlock()

		output = term.output.String()
		if !strings.Contains(output, text) {
			return fmt.Errorf("%q is not in %q", text, output[max(0, len(output)-3000):])
		}
		return nil
	})
	return output
}

// echoes reports whether the terminal shows what is typed, which it does not in raw mode.
func (term *terminal) echoes(t *testing.T) bool {
	state, err := unix.IoctlGetTermios(int(term.device.Fd()), unix.TCGETS)
	require.NoError(t, err)
	return state.Lflag&unix.ECHO != 0
}

func TestTopOnATerminal(t *testing.T) {
	t.Parallel()
	const retitle = "\x1b]0;owned\a" // It would set the title of the terminal's window.
	nats := testkit.NATS(t)

	for how, quit := range map[string]func(*terminal, *os.Process){
		"q":       func(term *terminal, _ *os.Process) { _, _ = term.keyboard.WriteString("q") },
		"SIGTERM": func(_ *terminal, p *os.Process) { _ = p.Signal(syscall.SIGTERM) },
	} {
		publishTick(t, nats.Bus(), 41, "plain")
		term := newTerminal(t)
		top := testkit.Command(t, "top", "--nats-url", nats.URL, "--interval", "100ms")
		top.Stdin = term.device
		top.Stdout = term.device
		top.Stderr = term.device
		top.Env = append(top.Env, "TERM=xterm")
		require.NoError(t, top.Start())
		t.Cleanup(func() { _ = top.Process.Kill() })

		term.await(t, "1 simulated GPU on 1 node")
		require.False(t, term.echoes(t))

		publishTick(t, nats.Bus(), 97, markup, formula, retitle)
		output := term.await(t, `\x1b]0;owned\a`)
		assert.Contains(t, output, markup)
		assert.Contains(t, output, formula)
		assert.NotContains(t, output, retitle)

		// An outage needs trying only once.
		if how == "q" {
			nats.Stop()
			term.await(t, "NATS is away")
			nats.Start()
			publishTick(t, nats.Bus(), 12, "returned")
			term.await(t, "returned")
		}

		quit(term, top.Process)
		require.NoError(t, top.Wait(), how)
		term.await(t, "\x1b[?25h\x1b[?1049l") // The cursor and the main screen are back.
		assert.True(t, term.echoes(t), "%s leaves the terminal as it was", how)
	}
}

func TestTopIntoAPipe(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	_, warning, code := testkit.Run(t, "top", "--nats-url", nats.URL)
	assert.Zero(t, code)
	assert.Contains(t, warning, "gpuyard producer")

	publishTick(t, nats.Bus(), 97, markup, formula)
	top := func(args ...string) string {
		return testkit.Output(t, append([]string{"top", "--nats-url", nats.URL}, args...)...)
	}
	assert.Regexp(t, `odd GPU 1 +busy +97 +- +- .* =1\+1\n`, top())
	assert.Contains(t, top("--owners", "--csv"), "odd/b,busy,97,,,true,,'=1+1,")
	assert.JSONEq(t, `{
		"gpu_id": "odd/b", "state": "busy", "utilization_percent": 97,
		"memory_used_bytes": null, "memory_total_bytes": null, "temperature_celsius": null, "power_watts": null,
		"simulated": true, "users": [], "workloads": ["=1+1"]
	}`, top("--json", "--filter", "1+1"))
	assert.Empty(t, top("--json", "--node", "another"))

	_, problem, code := testkit.Run(t, "top", "--sort", "colour")
	assert.Equal(t, 2, code)
	assert.Contains(t, problem, "node, utilization, memory")
}
