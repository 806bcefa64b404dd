"""What importers share: emitting operators, arithmetic on shapes, and control flow."""
