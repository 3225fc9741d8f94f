package job

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

func TestANameOrIDFindsOneJobOrNone(t *testing.T) {
	all := []grants.Grant{
		{GrantID: "aaaaaa000001ffff", Workload: "run:ana/aaaaaa000001", UserName: "ana", Name: "train"},
		{GrantID: "bbbbbb000001ffff", Workload: "run:ana/aaaaaa000001", UserName: "ana", Name: "train"}, // its move
		{GrantID: "aaaaaa000002ffff", Workload: "run:ben/aaaaaa000002", UserName: "ben", Name: "train"},
		{GrantID: "cccccc000001ffff", Workload: "run:ben/dddddd000001", UserName: "ben", Name: "eval"}, // it has moved
		{GrantID: "eeeeee000001ffff", Workload: "run:ana/eeeeee000001", UserName: "ana", Name: "cccccc"},
		{GrantID: "ffffff000001ffff", Workload: "k8s:team/server", UserName: "ana"},
	}
	keepers := []keeperProcess{
		{workload: "run:ben/dddddd000001", grantIDs: []string{"999999000001ffff", "cccccc000001ffff"}},
		{workload: "run:ben/777777000001", grantIDs: []string{"888888000001ffff"}}, // it has just ended
	}

	for _, c := range []struct {
		text    string
		anyUser bool
		want    []grants.Grant
		problem string
	}{
		{text: "train", want: all[:2]},
		{text: "train", anyUser: true, want: all[:2]},
		{text: "run:ana/aaaaaa000001", want: all[:2]},
		{text: "bbbbbb", want: all[1:2]},
		{text: "dddddd000001ffff", want: all[3:4]},
		{text: "999999", want: all[3:4]},
		{text: "888888"},
		{text: "cccccc", want: all[4:5]},
		{text: "eval", anyUser: true, want: all[3:4]},
		{text: "eval", problem: "belongs to ben"},
		{text: "aaaaaa", problem: "2 jobs go by"},
		{text: "bbbbb"},
		{text: "server"},
		{text: ""},
	} {
		found, err := findJob(all, keepers, c.text, "ana", c.anyUser)
		if c.problem == "" {
			require.NoError(t, err, c.text)
		} else {
			require.ErrorContains(t, err, c.problem)
		}
		assert.Equal(t, c.want, found, c.text)
	}
}
