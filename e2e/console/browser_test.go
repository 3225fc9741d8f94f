package console

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	messages []string
}

func findChromium() (string, error) {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("none of chromium, chromium-browser and google-chrome is on the PATH")
}

// newBrowser starts Chromium for the length of the test.
func newBrowser(t *testing.T) *browser {
	path, err := findChromium()
	testkit.Need(t, "Chromium", err)

	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path),
		chromedp.NoSandbox, // The sandbox cannot start as root, and the browser opens only the test's own pages.
		chromedp.StartTimeout(testkit.Patience),
	)
	ctx, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stopTab := chromedp.NewContext(ctx)
	t.Cleanup(func() {
		stopTab()
		stopAllocator()
	})

	b := &browser{t: t, ctx: ctx}
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Source == "recommendation" {
				continue // This is advice to developers, such as to give a password form a user name.
			}

			b.mu.Lock()
			b.messages = append(b.messages, message.String())
			b.mu.Unlock()
		}
	}()
	return b
}

// logged returns what pages have written to the browser's console: errors, refusals by the policy, and failed loads.
func (b *browser) logged() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.messages
}

// run performs an action with a time limit.
func run[T any](b *browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, testkit.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

// do performs steps that must succeed.
func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := run(b, chromedp.Steps(steps...))
	require.NoError(b.t, err)
}

// eval returns the value of a JavaScript expression.
func eval[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	value, err := run(b, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	require.NoError(b.t, err)
	return value
}

// await waits until an expression is true. The page may load or update itself meanwhile.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	testkit.Await(b.t, func() error {
		if holds, err := run(b, chromedp.Evaluate[bool]("Boolean("+expression+")")); err != nil || holds {
			return err
		}
		text, _ := run(b, chromedp.Evaluate[string]("location.href + '\\n' + document.body.innerText"))
		return fmt.Errorf("%s is false on %.3000s", expression, text)
	})
}

func (b *browser) awaitText(text string) {
	b.t.Helper()
	b.await(`document.querySelector("main").textContent.includes(%q)`, text)
}

// follow opens the first link that matches a selector, once there is one.
func (b *browser) follow(selector string) {
	b.t.Helper()
	b.await(`document.querySelector(%q)`, selector)
	b.do(chromedp.Navigate(eval[string](b, `document.querySelector(%q).href`, selector)))
}

// setDisplay sets the window's size and the system's colour scheme.
func (b *browser) setDisplay(width, height int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))

	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b.t, err)
}

// screenshot saves a picture of the page, if GPUYARD_TEST_SCREENSHOTS names a folder.
func (b *browser) screenshot(name string) {
	folder := os.Getenv("GPUYARD_TEST_SCREENSHOTS")
	if folder == "" {
		return
	}

	image, err := run(b, chromedp.FullScreenshot(100))
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(filepath.Join(folder, name+".png"), image, 0o644))
}
