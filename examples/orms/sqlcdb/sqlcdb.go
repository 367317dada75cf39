// Package sqlcdb is a minimal stand-in for the code that sqlc generates: the same signatures, over a map.
package sqlcdb

import (
	"context"
	"database/sql"
)

// Author is a model.
type Author struct {
	ID  int64
	Bio sql.NullString
}

// Queries has a method for each query.
type Queries struct{ Rows map[int64]Author }

// GetAuthor is a :one query.
func (q *Queries) GetAuthor(_ context.Context, id int64) (Author, error) {
	if author, ok := q.Rows[id]; ok {
		return author, nil
	}
	return Author{}, sql.ErrNoRows
}

// ListAuthorsByID is a :many query with sqlc.slice.
func (q *Queries) ListAuthorsByID(_ context.Context, ids []int64) (authors []Author, _ error) {
	for _, id := range ids {
		if author, ok := q.Rows[id]; ok {
			authors = append(authors, author)
		}
	}
	return authors, nil
}
