-- name: GetAuthor :one
SELECT * FROM authors WHERE id = ?;

-- name: ListAuthorsByID :many
SELECT * FROM authors WHERE id IN (sqlc.slice('ids'));
