package events

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachRowOfTheTypesMatchesItsGoType(t *testing.T) {
	for _, row := range typeTable {
		e := row.newEvent()
		routed, _ := e.route()
		require.Equal(t, row.name, routed)
		require.Equal(t, row.name, TypeOf(e))
	}
}

func TestARowGivesItsTypeASubjectAndAStream(t *testing.T) {
	released := typeTable
	t.Cleanup(func() { typeTable = released })
	typeTable = []typeRow{{name: TypeFault, prefix: "gpuyard.later.v1.", stream: "LATER"}}

	require.Equal(t, "gpuyard.later.v1.fault.a", Subject(&Fault{Node: "a"}))
	require.Equal(t, "gpuyard.later.v1.fault.*", Filter(TypeFault, ""))
	require.Equal(t, "LATER", TypeFault.Stream())
	require.Empty(t, TypeGrant.Stream())
}
