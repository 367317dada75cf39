package orms

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/examples/orms/sqlcdb"
)

// NewAuthors caches a sqlc model as it is.
func NewAuthors(rdb redis.UniversalClient, queries *sqlcdb.Queries) (*corral.Loader[int64, sqlcdb.Author], error) {
	loadMany := func(ctx context.Context, ids []int64) (map[int64]sqlcdb.Author, error) {
		rows, err := queries.ListAuthorsByID(ctx, ids)
		authors := make(map[int64]sqlcdb.Author, len(rows))
		for _, author := range rows {
			authors[author.ID] = author
		}
		return authors, err
	}
	return corral.New(rdb, "author", queries.GetAuthor, corral.WithBatch(loadMany))
}
