package nodeapi

import (
	"context"
	"crypto/sha256"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	cachedReviews = 1024 // of each kind; a node has a handful of callers
	reviewTimeout = 10 * time.Second
)

// reviewCache remembers the apiserver's answers, but never its failures. It
// keeps only a hash of each question, which may be a token.
type reviewCache[Answer any] struct {
	answers *cache.LRUExpireCache
	asking  singleflight.Group
}

func newReviewCache[Answer any]() *reviewCache[Answer] {
	return &reviewCache[Answer]{answers: cache.NewLRUExpireCache(cachedReviews)}
}

// get calls ask, which also says how long its answer holds, unless the answer is
// known or on its way.
func (c *reviewCache[Answer]) get(ctx context.Context, question []byte, ask func(context.Context) (Answer, time.Duration, error)) (Answer, error) {
	sum := sha256.Sum256(question)
	answer, err, _ := c.asking.Do(string(sum[:]), func() (any, error) {
		if known, ok := c.answers.Get(sum); ok {
			return known, nil
		}
		// Others may be waiting on this call when its first caller hangs up.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
		defer cancel()
		answer, ttl, err := ask(ctx)
		if err == nil && ttl > 0 {
			c.answers.Add(sum, answer, ttl)
		}
		return answer, err
	})
	return answer.(Answer), err
}
