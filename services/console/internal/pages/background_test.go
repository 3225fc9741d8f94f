package pages

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASlowReadIsSharedAndNeverHoldsUpAPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int64
		s := share(t.Context(), time.Second, func(context.Context) (int64, error) {
			time.Sleep(5 * time.Second)
			return reads.Add(1), nil
		})
		var visitors sync.WaitGroup
		for range 20 {
			visitors.Go(func() {
				_, err := s.get(time.Now().Add(patience))
				assert.ErrorIs(t, err, errNotYet)
			})
		}
		visitors.Wait()
		for range 50 { // ten times what the read took
			time.Sleep(time.Second)
			_, _ = s.get(time.Now())
		}
		assert.EqualValues(t, 1, reads.Load())

		time.Sleep(maxAge)
		_, err := s.get(time.Now())
		require.ErrorIs(t, err, errNotYet, "an old result is not passed off as new")
		got, err := s.get(time.Now().Add(time.Minute))
		require.NoError(t, err)
		assert.EqualValues(t, 2, got)
	})
}

func TestAFailedReadIsSoonTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := errors.New("away")
		s := share(t.Context(), time.Minute, func(context.Context) (string, error) { return "rows", failure })
		_, err := s.get(time.Now().Add(patience))
		require.Error(t, err)
		failure = nil
		time.Sleep(time.Second)
		s.start()
		synctest.Wait()
		_, err = s.get(time.Now())
		assert.NoError(t, err)
	})
}
