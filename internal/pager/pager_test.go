package pager

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// listing has one item of each kind for each of the names.
func listing(next string, names ...string) grants.Listing {
	page := grants.Listing{Next: next}
	for _, name := range names {
		page.Grants = append(page.Grants, grants.Grant{GrantID: "held by " + name})
		page.Waiters = append(page.Waiters, grants.Grant{GrantID: "wanted by " + name})
		page.Drains = append(page.Drains, grants.Drain{GPUID: name})
		page.Rooms = append(page.Rooms, grants.Room{GPUID: name})
	}
	return page
}

func TestPagesAreJoinedInOrderOrNotAtAll(t *testing.T) {
	errAway := errors.New("away")
	pages := map[string]grants.Listing{"": listing("b", "a"), "b": listing("", "b", "c")}
	readPage := func(query grants.Query) (grants.Listing, error) {
		assert.True(t, query.Rooms, "every page is asked with the same query")
		if page, ok := pages[query.From]; ok {
			return page, nil
		}
		return grants.Listing{}, errAway
	}

	all, err := Grants(grants.Query{Rooms: true}, readPage)
	require.NoError(t, err)
	assert.Equal(t, listing("", "a", "b", "c"), all)

	delete(pages, "b")
	all, err = Grants(grants.Query{Rooms: true}, readPage)
	require.ErrorIs(t, err, errAway)
	assert.Zero(t, all)
}
