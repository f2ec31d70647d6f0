output "config" {
  description = "The text of config.toml."
  value       = module.common.config
}

output "controller_role" {
  description = "The ARN of the role under which to run `farm`."
  value       = aws_iam_role.controller.arn
}

output "registry" {
  description = "The repository for `farm images push`."
  value       = aws_ecr_repository.images.repository_url
}
