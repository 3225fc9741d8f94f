package kube

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A pod "p" in "n", whose container "c" has the device "G" of the resource "gpu".
const onePod = "\x0a\x15\x0a\x01p\x12\x01n\x1a\x0d\x0a\x01c\x12\x08\x0a\x03gpu\x12\x01G"

func TestAnAnswerThatIsCutShortIsAnError(t *testing.T) {
	found, err := parseAssignments([]byte(onePod))
	require.NoError(t, err)
	assert.Equal(t, []Assignment{{Namespace: "n", Pod: "p", Container: "c", Devices: []string{"G"}}}, found)

	for size := 1; size < len(onePod); size++ {
		_, err := parseAssignments([]byte(onePod[:size]))
		assert.ErrorIs(t, err, errMalformed, size)
	}
}

func TestARefusalIsNoEmptyList(t *testing.T) {
	_, err := unframe(&http.Response{
		Body:   io.NopCloser(strings.NewReader("")),
		Header: http.Header{"Grpc-Status": {"8"}, "Grpc-Message": {"rate limit"}},
	})
	assert.ErrorContains(t, err, "status 8: rate limit")

	_, err = unframe(&http.Response{Body: io.NopCloser(strings.NewReader("404 page not found"))})
	assert.ErrorIs(t, err, errMalformed)
}
