"""Other projects' reader classes, with their names and arguments, on arraystash's engine."""
