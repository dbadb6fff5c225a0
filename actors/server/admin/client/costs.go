package client

import (
	"context"
	"net/http"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// Costs runs the cost probe of every pod that has one, and returns the readings by name.
func (c *Client) Costs(ctx context.Context) ([]costapi.Reading, error) {
	return Call[[]costapi.Reading](ctx, c, http.MethodGet, "/v1/costs")
}
