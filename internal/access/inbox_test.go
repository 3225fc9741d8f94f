package access

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/internal/inbox"
)

func TestExactlyTheServicesInTheSharedAccountHaveTheirOwnInbox(t *testing.T) {
	for _, role := range Roles {
		isService := role != Admin && !role.rights().ownAccount
		hasOwnInbox := inbox.Prefix(string(role)) != ""
		assert.Equal(t, isService, hasOwnInbox, "%s: the list in package inbox must match the roles", role)
	}
}
