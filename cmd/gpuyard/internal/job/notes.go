package job

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// notes prints lines for the user.
type notes struct{ to io.Writer }

// note prints a line, marked so that it stands apart from the command's own output.
func (n notes) note(format string, args ...any) {
	fmt.Fprintln(n.to, "gpuyard:", render.Safe(fmt.Sprintf(format, args...)))
}

func (n notes) noteStopping(reason string) { n.note("%s; stopping the job", reason) }

func (n notes) noteKilling(grace time.Duration) {
	n.note("the job is still running %v after SIGTERM; killing it", grace)
}

// describe gives a grant's size and GPUs, as in "2 GiB on gpu-1/GPU-5f0c".
func describe(grant grants.Grant) string {
	return units.FormatSize(grant.Bytes) + " on " + strings.Join(grant.GPUIDs(), ", ")
}

// logger returns a logger for the client library that prints its messages as notes.
func (j *job) logger() *slog.Logger { return slog.New(noteHandler{job: j}) }

// noteHandler is a slog.Handler that prints a record as a note: the message, and then the value of each attribute.
type noteHandler struct{ job *job }

func (noteHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h noteHandler) WithAttrs([]slog.Attr) slog.Handler { return h }

func (h noteHandler) WithGroup(string) slog.Handler { return h }

func (h noteHandler) Handle(_ context.Context, record slog.Record) error {
	record.Attrs(func(attr slog.Attr) bool {
		record.Message += ": " + attr.Value.String()
		return true
	})
	h.job.note("%s", record.Message)
	return nil
}
