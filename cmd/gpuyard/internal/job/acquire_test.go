package job

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

func TestWhatAnOlderAdmissionIgnoresIsNoticed(t *testing.T) {
	var said strings.Builder
	asking := func(request grants.Request) *job {
		return &job{Config: Config{Request: request}, notes: notes{to: &said}}
	}

	everything := grants.Request{Name: "train", Priority: 1, Model: "a100"}
	require.NoError(t, asking(everything).checkTerms(grants.Grant{Name: "train", Priority: 1, Model: "a100"}))
	require.NoError(t, asking(grants.Request{}).checkTerms(grants.Grant{}))
	require.ErrorContains(t, asking(everything).checkTerms(grants.Grant{}), "too old for --model")
	assert.Empty(t, said.String())

	named := asking(grants.Request{Name: "train"})
	require.NoError(t, named.checkTerms(grants.Grant{State: grants.Queued}))
	require.NoError(t, named.checkTerms(grants.Grant{State: grants.Granted}))
	assert.Equal(t, 1, strings.Count(said.String(), "too old for --name"))
}
