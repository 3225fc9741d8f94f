package job

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// note prints a line for the user, marked so that it stands apart from the command's own output.
func (j *job) note(format string, args ...any) {
	fmt.Fprintln(j.Notes, "gpuyard:", render.Safe(fmt.Sprintf(format, args...)))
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
