package schemas

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

// example returns the documented example of a type of event, as written and as decoded.
func example(t *testing.T, eventType events.Type) (text []byte, e events.Event) {
	text = read(t, string(eventType)+".example.json")
	e, err := events.Unmarshal(text, "application/json")
	require.NoError(t, err)
	return text, e
}

func TestEachExampleFitsItsSchemaAndItsGoType(t *testing.T) {
	for _, eventType := range events.Types() {
		text, e := example(t, eventType)
		again, err := json.Marshal(e)
		require.NoError(t, err)
		require.JSONEq(t, string(text), string(again))

		var schema jsonschema.Schema
		require.NoError(t, json.Unmarshal(read(t, string(eventType)+".schema.json"), &schema))
		resolved, err := schema.Resolve(nil)
		require.NoError(t, err)

		var document map[string]any
		require.NoError(t, json.Unmarshal(text, &document))
		require.NoError(t, resolved.Validate(document), eventType)

		delete(document, "sequence")
		require.Error(t, resolved.Validate(document), "a key that may be null is still required")
	}
}

// pythonWithMsgpack returns a Python that has the msgpack module, or skips the test.
func pythonWithMsgpack(t *testing.T) string {
	python := ""
	missing := errors.New("no python3 can import it")
	for _, candidate := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(candidate, "-c", "import msgpack").Run() == nil {
			python = candidate
			missing = nil
		}
	}

	testkit.Need(t, "Python's msgpack", missing)
	return python
}

func TestPythonDecodesEachEvent(t *testing.T) {
	const toJSON = "import json, msgpack, sys; print(json.dumps(msgpack.unpackb(sys.stdin.buffer.read())))"
	python := pythonWithMsgpack(t)

	for _, eventType := range events.Types() {
		text, e := example(t, eventType)
		body, err := events.Marshal(e)
		require.NoError(t, err)

		cmd := exec.Command(python, "-c", toJSON)
		cmd.Stdin = bytes.NewReader(body)
		cmd.Stderr = t.Output()
		decoded, err := cmd.Output()
		require.NoError(t, err)
		require.JSONEq(t, string(text), string(decoded))
	}
}
