package objects

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestTokensAreReplacedBeforeTheyExpire(t *testing.T) {
	for name, c := range map[string]struct {
		asked   *int64
		granted int64
		use     time.Duration
	}{
		"default":                  {use: 48 * time.Minute},
		"shortest":                 {asked: new(int64(600)), use: 8 * time.Minute},
		"a year":                   {asked: new(int64(365 * 86400)), use: 24 * time.Hour},
		"cut short by the cluster": {asked: new(int64(86400)), granted: 3600, use: 48 * time.Minute},
	} {
		bubble(t, func(t *testing.T, cache *Cache, api *apiserver) {
			api.longest = c.granted
			pod := mounting("a")
			acquire(cache, pod)
			for round := 1; round <= 3; round++ {
				want := Token{Value: fmt.Sprint("token ", round), Due: time.Now().Add(c.use)}
				for _, pause := range []time.Duration{c.use - time.Second, time.Second} {
					got, err := cache.Token(t.Context(), pod, &v1.ServiceAccountTokenProjection{ExpirationSeconds: c.asked}, "")
					if err != nil || got != want {
						t.Errorf("%s: got %v, %v; want %v", name, got, err, want)
					}
					time.Sleep(pause)
				}
			}
		})
	}
}

func TestTokensAreBoundToOnePodAndAudience(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		for _, pod := range []*v1.Pod{mounting("a"), mounting("namesake")} {
			acquire(c, pod)
			for _, audience := range []string{"", "vault", "vault"} {
				if _, err := c.Token(t.Context(), pod, &v1.ServiceAccountTokenProjection{Audience: audience}, ""); err != nil {
					t.Fatal(err)
				}
			}
		}
		var got []string
		for _, spec := range api.asked {
			got = append(got, fmt.Sprint(spec.BoundObjectRef.UID, spec.Audiences))
		}
		if want := []string{"a[]", "a[vault]", "namesake[]", "namesake[vault]"}; !slices.Equal(got, want) {
			t.Errorf("asked for %q, want %q", got, want)
		}
	})
}

func TestARestartedDaemonKeepsAFreshToken(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for name, c := range map[string]struct{ age, life, left time.Duration }{
		"fresh":                       {10 * time.Minute, time.Hour, 38 * time.Minute},
		"due":                         {48 * time.Minute, time.Hour, 0},
		"extended for old clients":    {10 * time.Minute, year, 38 * time.Minute},
		"ahead of the node's clock":   {-time.Hour, time.Hour, 0},
		"expired before it was given": {0, -time.Hour, 0},
	} {
		bubble(t, func(t *testing.T, cache *Cache, api *apiserver) {
			api.fail(errAway)
			issued := time.Now().Add(-c.age)
			claims := fmt.Appendf(nil, `{"iat":%d,"exp":%d}`, issued.Unix(), issued.Add(c.life).Unix())
			inUse := "head." + base64.RawURLEncoding.EncodeToString(claims) + ".signature"
			got, err := cache.Token(t.Context(), mounting("a"), &v1.ServiceAccountTokenProjection{}, inUse)
			if c.left == 0 && !errors.Is(err, errAway) || c.left > 0 && (got.Value != inUse || time.Until(got.Due) != c.left) {
				t.Errorf("%s: got %v, %v", name, got, err)
			}
		})
	}
}
