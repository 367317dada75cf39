// Package schema is the input of ent's generator.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// User is an entity.
type User struct{ ent.Schema }

// Fields lists its columns.
func (User) Fields() []ent.Field { return []ent.Field{field.String("name")} }
